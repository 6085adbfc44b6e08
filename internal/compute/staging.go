package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/kernel"
)

// A staging hands buffers to the loops of a normalisation: where they lie if the loops take them so, and otherwise
// as float32 in a workspace.
type staging struct{ format int }

// stagingFor returns the staging for loops along runs of the given length, with operands of which any but the first may be absent.
func stagingFor(run int, first device.Buffer, others ...device.Buffer) staging {
	format := formatOf(first)
	for _, b := range others {
		if b.Size() > 0 && b.DType() != first.DType() {
			format = kernel.Float32
		}
	}
	if !kernel.Takes(format, run) {
		format = kernel.Float32
	}
	return staging{format}
}

func formatOf(b device.Buffer) int {
	switch b.DType() {
	case device.BFloat16:
		return kernel.BFloat16
	case device.Float16:
		return kernel.Float16
	default:
		return kernel.Float32
	}
}

// output returns where to compute a part of b, which commit then makes b's.
func (s staging) output(w *workspace, b device.Buffer, part span) kernel.Values {
	if formatOf(b) != s.format {
		return kernel.Floats(w.floats.take(part.len()))
	}
	return kernel.Values{Bytes: elements[byte](b), Format: s.format}.Slice(part.lo, part.hi)
}

// input returns a part of b, to be read only.
func (s staging) input(w *workspace, b device.Buffer, part span) kernel.Values {
	if formatOf(b) != s.format {
		return kernel.Floats(w.input(b.Slice(part.lo, part.hi)))
	}
	return s.output(w, b, part)
}

func (s staging) commit(b device.Buffer, part span, values kernel.Values) {
	if formatOf(b) != s.format {
		narrow(b.Slice(part.lo, part.hi), floats(device.Bytes(values.Bytes).As(device.Float32)))
	}
}
