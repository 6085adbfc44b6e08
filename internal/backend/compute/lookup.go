package compute

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/backend/norm"
)

// A Lookup pairs rows of a tile with places, the rows of a result. It is in order of row, and then of place.
type Lookup struct {
	Rows, Places device.Buffer // int32
	Width        int
}

// lookupPiece is about the number of values that a thread takes at a time.
const lookupPiece = 64 << 10

// GatherRows copies each row of Tile to its places in Dst. It leaves the other rows of Dst alone.
type GatherRows struct {
	Dst, Tile device.Buffer
	Lookup
}

// Run implements driver.Kernel.
func (k GatherRows) Run() {
	rows, places := elements[int32](k.Rows), elements[int32](k.Places)
	checkLen(len(rows), k.Places)
	inParallel(len(rows), max(1, lookupPiece/max(k.Width, 1)), func(w *workspace, lo, hi int) {
		for i := range w.indices(lo, hi) {
			narrow(k.row(k.Dst, int(places[i])), w.input(k.row(k.Tile, int(rows[i]))))
		}
	})
}

// ScatterRows sets each row of Tile to the sum, from first to last, of its places in Src: zeros, if it has none.
type ScatterRows struct {
	Tile, Src device.Buffer
	Lookup
}

// Run implements driver.Kernel.
func (k ScatterRows) Run() {
	rows, places := elements[int32](k.Rows), elements[int32](k.Places)
	checkLen(len(rows), k.Places)
	if k.Width == 0 {
		return
	}
	inParallel(k.Tile.Len()/k.Width, max(1, lookupPiece/k.Width), func(w *workspace, lo, hi int) {
		piece := k.Tile.Slice(lo*k.Width, hi*k.Width)
		sums := w.output(piece)
		clear(sums)
		start := w.checkpoint()
		for i, _ := slices.BinarySearch(rows, int32(lo)); i < len(rows) && int(rows[i]) < hi; i++ {
			sum := sums[(int(rows[i])-lo)*k.Width:][:k.Width]
			cpu.Add(sum, sum, w.input(k.row(k.Src, int(places[i]))))
			w.rewind(start)
		}
		commit(piece, sums)
	})
}

func (l Lookup) row(b device.Buffer, i int) device.Buffer { return b.Slice(i*l.Width, (i+1)*l.Width) }

// MoveRows copies row From[i] of Src to row To[i] of Dst, for each i in order. With Add it adds the row instead, and
// Dst is float32. With no Src it writes zeros.
type MoveRows struct {
	Dst, Src device.Buffer
	To, From []int
	Width    int
	Add      bool
}

// Run implements driver.Kernel.
func (k MoveRows) Run() {
	w := newWorkspace()
	defer w.release()
	rows := Lookup{Width: k.Width}
	for i := range w.indices(0, len(k.To)) {
		switch dst := rows.row(k.Dst, k.To[i]); {
		case k.Src.Size() == 0:
			clear(elements[byte](dst))
		case k.Add:
			cpu.Add(floats(dst), floats(dst), w.input(rows.row(k.Src, k.From[i])))
		default:
			narrow(dst, w.input(rows.row(k.Src, k.From[i])))
		}
	}
}

// MeasureRows replaces Tally with that of the float32 Src, in blocks counted from the start of each row. So it does not
// depend on the order of the rows, nor on which of them share a buffer.
type MeasureRows struct {
	Src   device.Buffer
	Width int
	Tally *norm.Tally
}

// Run implements driver.Kernel.
func (k MeasureRows) Run() {
	w := newWorkspace()
	defer w.release()
	*k.Tally = norm.Tally{}
	for values := floats(k.Src); len(values) > 0; values = values[k.Width:] {
		for lo := 0; lo < k.Width; lo += streamPiece {
			w.measure(k.Tally, values[lo:min(lo+streamPiece, k.Width)])
		}
	}
}
