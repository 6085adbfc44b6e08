package compute

import (
	"sync"
	"sync/atomic"

	"github.com/zeroshard/zeroshard/internal/backend/norm"
	"github.com/zeroshard/zeroshard/internal/host/parallel"
)

// A workspace is one thread's scratch memory. What it lends has undefined contents, and is valid until the
// workspace is rewound past it or released.
type workspace struct {
	floats arena[float32]
	ints   arena[int]

	squares [streamPiece / norm.Block]float64 // the sums of the blocks that are being measured
}

// keptFloats bounds an idle workspace. Blocks are cut to fit well within it, but what cannot be cut, such as
// an image's row or a normalisation group, may be of any size.
const keptFloats = 2 << 20

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

func newWorkspace() *workspace { return workspaces.Get().(*workspace) }

func (w *workspace) release() {
	if len(w.floats.memory) <= keptFloats && len(w.ints.memory) <= keptFloats/2 {
		w.rewind(checkpoint{})
		workspaces.Put(w)
	}
}

// A checkpoint is how much of a workspace was on loan at some time.
type checkpoint struct{ floats, ints int }

func (w *workspace) checkpoint() checkpoint { return checkpoint{w.floats.used, w.ints.used} }
func (w *workspace) rewind(to checkpoint)   { w.floats.used, w.ints.used = to.floats, to.ints }

// loops counts those that had several pieces.
var loops atomic.Uint64

// inParallel is parallel.For with a workspace for each piece. Every other loop takes its pieces from the end: a kernel
// usually reads what the one before has gone over, and the part that came last is still in the cache.
func inParallel(n, size int, body func(w *workspace, lo, hi int)) {
	backwards := n > size && loops.Add(1)%2 == 0
	parallel.For(n, size, func(lo, hi int) {
		if backwards {
			lo = (n-1)/size*size - lo
			hi = min(lo+size, n)
		}
		w := newWorkspace()
		defer w.release()
		body(w, lo, hi)
	})
}

type arena[T any] struct {
	memory []T
	used   int
}

// lineFloats is the number of float32 values in a cache line.
const lineFloats = 16

// take lends n elements that start on a cache line. When the arena grows, earlier loans stay in the old memory.
func (a *arena[T]) take(n int) []T {
	lo := a.used
	a.used += roundUp(n, lineFloats)
	if a.used > len(a.memory) {
		// Go aligns an allocation of this size to a page.
		a.memory = make([]T, max(a.used+a.used/4, 16<<10))
	}
	return a.memory[lo : lo+n : lo+n]
}

// zeros lends n zeros.
func (w *workspace) zeros(n int) []float32 {
	values := w.floats.take(n)
	clear(values)
	return values
}
