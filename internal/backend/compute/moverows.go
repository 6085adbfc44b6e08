package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/backend/norm"
)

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
	for i, to := range k.To {
		switch dst := rows.row(k.Dst, to); {
		case k.Src.Size() == 0:
			clear(elements[byte](dst))
		case k.Add:
			cpu.Add(floats(dst), floats(dst), w.input(rows.row(k.Src, k.From[i])))
		default:
			narrow(dst, w.input(rows.row(k.Src, k.From[i])))
		}
		w.rewind(checkpoint{})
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
