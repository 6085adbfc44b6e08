package compute

import "github.com/zeroshard/zeroshard/internal/backend/cpu"

// A box is a range of samples, channels, rows and columns. It may overhang the edges of a grid's planes.
type box struct{ n, c, y, x span }

func (b box) pixels() int { return b.n.len() * b.y.len() * b.x.len() }
func (b box) len() int    { return b.pixels() * b.c.len() }

// of returns other channels of the same pixels.
func (b box) of(channels span) box { return box{b.n, channels, b.y, b.x} }

// bands is a box whose pixels are cut into pieces.
type bands struct {
	whole   box
	n, y, x cut
}

// cutPixels cuts b into bands of about limit pixels: several samples, or some rows of one.
func (b box) cutPixels(limit int) bands {
	height, width := b.y.len(), b.x.len()
	return bands{b, evenCut(b.n.len(), limit/max(height*width, 1), 1), evenCut(height, limit/max(width, 1), 1), uncut(width)}
}

func (b bands) count() int { return b.n.count() * b.y.count() * b.x.count() }

func (b bands) piece(i int) box {
	n, y, x := b.n.piece(i/b.x.count()/b.y.count()), b.y.piece(i/b.x.count()%b.y.count()), b.x.piece(i%b.x.count())
	return box{n.shift(b.whole.n.lo), b.whole.c, y.shift(b.whole.y.lo), x.shift(b.whole.x.lo)}
}

// each calls body, from several threads, on blocks of every band, of about limit channels at most.
func (b bands) each(limit int, body func(w *workspace, block box)) {
	channels := evenCut(b.whole.c.len(), limit, cpu.TileCols).balanced(b.count(), leastCols, cpu.TileCols)
	eachBlock(uncut(1), cut{b.count(), 1}, channels, func(w *workspace, _, i, channels span) {
		body(w, b.piece(i.lo).of(channels.shift(b.whole.c.lo)))
	})
}

// inOrder calls body on each band in turn, with the one that follows it, which is empty at the end.
func (b bands) inOrder(w *workspace, body func(band, next box)) {
	for i := range w.pieces(cut{b.count(), 1}) {
		var next box
		if i.hi < b.count() {
			next = b.piece(i.hi)
		}
		body(b.piece(i.lo), next)
	}
}
