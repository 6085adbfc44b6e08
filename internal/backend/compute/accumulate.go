package compute

import (
	"sync"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/backend/norm"
)

// Accumulate sums Srcs, left to right, into the float32 Dst: onto what it holds if Keep is set, and otherwise
// starting from a copy of the first. With no Srcs it writes nothing if Keep is set, and zeros if not.
//
// If Tally is not nil, it is replaced by the tally of the result, in blocks counted from the start of Dst.
type Accumulate struct {
	Dst   device.Buffer
	Keep  bool
	Srcs  []device.Buffer
	Tally *norm.Tally
}

// Run implements driver.Kernel.
func (k Accumulate) Run() {
	dst := floats(k.Dst)
	checkLen(len(dst), k.Srcs...)
	if k.Tally == nil {
		stream(len(dst), func(w *workspace, lo, hi int) { k.sum(w, dst[lo:hi], lo) })
		return
	}
	*k.Tally = norm.Tally{}
	var merging sync.Mutex // tallies merge exactly, so the order in which threads finish does not matter
	inParallel(len(dst), streamPiece, func(w *workspace, lo, hi int) {
		var tally norm.Tally
		switch {
		case k.Keep && len(k.Srcs) == 0: // With one step there is nothing for tiles to keep in cache.
			w.measure(&tally, dst[lo:hi])
		case !k.Keep && len(k.Srcs) > 0 && len(dst) > streamPiece:
			k.deposit(w, &tally, dst[lo:hi], lo)
		default:
			for tile := range w.blocks(span{lo, hi}, streamTile) {
				k.sum(w, tile.of(dst), tile.lo)
				w.measure(&tally, tile.of(dst))
			}
		}
		merging.Lock()
		defer merging.Unlock()
		k.Tally.Merge(&tally)
	})
}

// sum computes the tile of Dst that starts at lo.
func (k Accumulate) sum(w *workspace, tile []float32, lo int) {
	srcs, hi := k.Srcs, lo+len(tile)
	sum := tile
	switch {
	case k.Keep:
	case len(srcs) == 0:
		clear(tile)
	case len(srcs) == 1:
		widen(tile, srcs[0].Slice(lo, hi))
		return
	default:
		sum, srcs = w.input(srcs[0].Slice(lo, hi)), srcs[1:]
	}
	start := w.checkpoint()
	for _, src := range srcs {
		cpu.Add(tile, sum, w.input(src.Slice(lo, hi)))
		sum = tile
		w.rewind(start)
	}
}

// deposit replaces the piece of Dst that starts at lo, without fetching what was there.
func (k Accumulate) deposit(w *workspace, tally *norm.Tally, piece []float32, lo int) {
	squares, scratch := w.squares[:ceilDiv(len(piece), norm.Block)], w.floats.take(streamRun)
	start, largest := w.checkpoint(), float32(0)
	for i := 0; i < len(piece); i += streamRun {
		run := piece[i:min(i+streamRun, len(piece))]
		sums := scratch[:len(run)]
		if len(k.Srcs) == 1 && k.Srcs[0].DType() == device.Float32 {
			sums = floats(k.Srcs[0])[lo+i:][:len(run)]
		} else {
			k.sum(w, sums, lo+i)
		}
		largest = max(largest, cpu.Deposit(run, squares[i/norm.Block:][:ceilDiv(len(run), norm.Block)], sums))
		w.rewind(start)
	}
	cpu.Settle()
	record(tally, squares, largest)
}

// measure adds at most a piece to a tally.
func (w *workspace) measure(tally *norm.Tally, values []float32) {
	squares := w.squares[:ceilDiv(len(values), norm.Block)]
	record(tally, squares, cpu.Measure(squares, values))
}

func record(tally *norm.Tally, squares []float64, largest float32) {
	tally.Max = max(tally.Max, largest)
	for _, block := range squares {
		tally.AddBlock(block)
	}
}
