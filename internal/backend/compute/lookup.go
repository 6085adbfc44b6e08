package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/backend/norm"
)

// A Lookup picks rows of a table, of which a kernel sees one tile: the rows from First on.
type Lookup struct {
	IDs          device.Buffer // int32
	First, Width int
}

// lookupPiece is about the number of values that a thread takes at a time.
const lookupPiece = 64 << 10

// GatherRows copies to Dst[len(IDs),Width] the row that each id names, if that is in Tile. It leaves the other
// rows of Dst alone.
type GatherRows struct {
	Dst, Tile device.Buffer
	Lookup
}

// Run implements driver.Kernel.
func (k GatherRows) Run() {
	ids := elements[int32](k.IDs)
	checkLen(len(ids)*k.Width, k.Dst)
	if k.Width == 0 {
		return
	}
	rows := k.Tile.Len() / k.Width
	inParallel(len(ids), max(1, lookupPiece/k.Width), func(w *workspace, lo, hi int) {
		for i := range w.indices(lo, hi) {
			if row := int(ids[i]) - k.First; 0 <= row && row < rows {
				narrow(k.row(k.Dst, i), w.input(k.row(k.Tile, row)))
			}
		}
	})
}

// ScatterRows sets each row of Tile to the sum, from first to last, of the rows of Src[len(IDs),Width] whose id
// names it: zeros, if there is none.
type ScatterRows struct {
	Tile, Src device.Buffer
	Lookup
}

// Run implements driver.Kernel.
func (k ScatterRows) Run() {
	ids := elements[int32](k.IDs)
	checkLen(len(ids)*k.Width, k.Src)
	if k.Width == 0 {
		return
	}
	inParallel(k.Tile.Len()/k.Width, max(1, lookupPiece/k.Width), func(w *workspace, lo, hi int) {
		piece := k.Tile.Slice(lo*k.Width, hi*k.Width)
		sums := w.output(piece)
		clear(sums)
		start := w.checkpoint()
		for i, id := range ids {
			if row := int(id) - k.First; lo <= row && row < hi {
				sum := sums[(row-lo)*k.Width:][:k.Width]
				cpu.Add(sum, sum, w.input(k.row(k.Src, i)))
				w.rewind(start)
			}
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
