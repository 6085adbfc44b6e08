package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// Rotary sets Y to X [Batch, Seq, Heads, 2*len(Frequencies)], with value i of each head's first half and
// value i of its second turned by the angle float32(position * Frequencies[i]). With Back it turns them the
// other way, which is its gradient.
type Rotary struct {
	Y, X              device.Buffer
	Frequencies       []float32
	Batch, Seq, Heads int
	Back              bool
}

// Run implements driver.Kernel.
func (k Rotary) Run() {
	const positions = 16 // in a thread's piece
	half := len(k.Frequencies)
	width := k.Heads * 2 * half
	checkLen(k.Batch*k.Seq*width, k.Y, k.X)
	inParallel(k.Seq, positions, func(w *workspace, lo, hi int) {
		cos, sin := k.angles(w, span{lo, hi})
		for sample := range w.pieces(cut{k.Batch, 1}) {
			from, to := (sample.lo*k.Seq+lo)*width, (sample.lo*k.Seq+hi)*width
			y, x := w.output(k.Y.Slice(from, to)), w.input(k.X.Slice(from, to))
			for i := range hi - lo {
				angles := span{i * half, (i + 1) * half}
				for at := i * width; at < (i+1)*width; at += 2 * half {
					cpu.Rotate(y[at:][:2*half], x[at:][:2*half], angles.of(cos), angles.of(sin))
				}
			}
			commit(k.Y.Slice(from, to), y)
		}
	})
}

// angles lends a row of cosines and a row of sines for each position.
func (k Rotary) angles(w *workspace, positions span) (cos, sin []float32) {
	half := len(k.Frequencies)
	cos, sin = w.floats.take(positions.len()*half), w.floats.take(positions.len()*half)
	for i := range cos {
		s, c := math.Sincos(float64(float32(positions.lo+i/half) * k.Frequencies[i%half]))
		cos[i], sin[i] = float32(c), cpu.Choose(k.Back, -float32(s), float32(s))
	}
	return cos, sin
}
