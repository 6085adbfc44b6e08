package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// A staged buffer goes to the loops of a normalisation: where it lies if they take it so, and otherwise as float32
// in a workspace.
type staged struct {
	buffer device.Buffer
	values cpu.Values
	direct bool
}

// stage prepares the operands of loops that go along runs of the given length. All but x may be absent.
func stage(run int, x, dy, result device.Buffer) (_, _, _ staged) {
	format := formatOf(x)
	alike := func(b device.Buffer) bool { return b.Size() == 0 || b.DType() == x.DType() }
	if !alike(dy) || !alike(result) || !cpu.Takes(format, run) {
		format = cpu.Float32
	}
	one := func(b device.Buffer) staged { return staged{b, valuesOf(b), formatOf(b) == format} }
	return one(x), one(dy), one(result)
}

func valuesOf(b device.Buffer) cpu.Values {
	return cpu.Values{Bytes: elements[byte](b), Format: formatOf(b)}
}

func formatOf(b device.Buffer) int {
	switch b.DType() {
	case device.BFloat16:
		return cpu.BFloat16
	case device.Float16:
		return cpu.Float16
	default:
		return cpu.Float32
	}
}

// input returns a part of the buffer, to be read only.
func (s *staged) input(w *workspace, part span) cpu.Values {
	if s.direct {
		return s.values.Slice(part.lo, part.hi)
	}
	return cpu.Floats(w.input(s.buffer.Slice(part.lo, part.hi)))
}

// write has compute overwrite a part of the buffer.
func (s *staged) write(w *workspace, part span, compute func(cpu.Values)) {
	if s.direct {
		compute(s.values.Slice(part.lo, part.hi))
		return
	}
	wide := w.floats.take(part.len())
	compute(cpu.Floats(wide))
	narrow(s.buffer.Slice(part.lo, part.hi), wide)
}
