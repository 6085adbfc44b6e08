package compute

import (
	"iter"
	"runtime"

	"github.com/zeroshard/zeroshard/internal/backend/norm"
	"github.com/zeroshard/zeroshard/internal/host/parallel"
)

// A span is the indices from lo up to hi.
type span struct{ lo, hi int }

func (s span) len() int { return s.hi - s.lo }

func (s span) of(values []float32) []float32 { return values[s.lo:s.hi] }

// within returns the part of s that lies in [0, n).
func (s span) within(n int) span { return span{min(max(s.lo, 0), n), min(max(s.hi, 0), n)} }

func (s span) shift(by int) span { return span{s.lo + by, s.hi + by} }

// A cut divides [0, n) into pieces of one size, the last perhaps shorter.
type cut struct{ n, size int }

// uncut is [0, n) in one piece.
func uncut(n int) cut { return cut{n, max(n, 1)} }

// evenCut divides [0, n) into the fewest pieces of about limit at most, as alike as multiples of unit can be.
func evenCut(n, limit, unit int) cut {
	pieces := max(ceilDiv(n, max(limit, 1)), 1)
	return cut{n, roundUp(max(ceilDiv(n, pieces), 1), unit)}
}

// balanced cuts c finer, into multiples of unit of about least or more, if that gives work to threads that would
// be idle. Each piece makes so many blocks. It is for an axis whose cut has no bearing on the order of any sum.
func (c cut) balanced(blocks, least, unit int) cut {
	threads := runtime.GOMAXPROCS(0)
	pieces := min(roundUp(c.count()*blocks, threads)/max(blocks, 1), c.n/least)
	if pieces <= c.count() {
		return c
	}
	return evenCut(c.n, ceilDiv(c.n, pieces), unit)
}

func (c cut) count() int       { return ceilDiv(c.n, c.size) }
func (c cut) piece(i int) span { return span{i * c.size, min((i+1)*c.size, c.n)} }

// blocks yields s in pieces of one size, the last perhaps shorter, and takes back what the loop's body borrowed from w.
func (w *workspace) blocks(s span, size int) iter.Seq[span] {
	return func(yield func(span) bool) {
		start := w.checkpoint()
		for lo := s.lo; lo < s.hi && yield(span{lo, min(lo+size, s.hi)}); lo += size {
			w.rewind(start)
		}
	}
}

// pieces is blocks for a cut.
func (w *workspace) pieces(c cut) iter.Seq[span] { return w.blocks(span{0, c.n}, c.size) }

// indices is blocks for one index at a time, from lo up to hi.
func (w *workspace) indices(lo, hi int) iter.Seq[int] {
	return func(yield func(int) bool) {
		start := w.checkpoint()
		for i := lo; i < hi && yield(i); i++ {
			w.rewind(start)
		}
	}
}

// eachBlock calls body, from several threads, on every combination of a piece of a, of b and of c.
func eachBlock(a, b, c cut, body func(w *workspace, a, b, c span)) {
	inParallel(a.count()*b.count()*c.count(), 1, func(w *workspace, i, _ int) {
		body(w, a.piece(i/c.count()/b.count()), b.piece(i/c.count()%b.count()), c.piece(i%c.count()))
	})
}

// ceilDiv rounds up the quotient of n, which is more than -by.
func ceilDiv(n, by int) int { return (n + by - 1) / by }

func roundUp(n, multiple int) int { return ceilDiv(n, multiple) * multiple }

// A kernel that streams through memory gives each thread a piece at a time, and works on a tile of it at a
// time: all its steps find the tile in cache, so memory is crossed once.
const (
	streamTile  = 16 * norm.Block
	streamPiece = 32 * streamTile
)

// streamRun is a tile for steps that cross different memory. It is so short that what each step has asked for
// ahead is still arriving while the others work.
const streamRun = 2 * norm.Block

// shortRun is a number of values that a kernel can go over several times within the first-level cache.
const shortRun = 1024

// stream calls body, from several threads, on each tile of [0, n).
func stream(n int, body func(w *workspace, lo, hi int)) {
	inParallel(n, streamPiece, func(w *workspace, lo, hi int) {
		for tile := range w.blocks(span{lo, hi}, streamTile) {
			body(w, tile.lo, tile.hi)
		}
	})
}

// streamRuns calls body, from several threads, on each run of [0, n).
func streamRuns(n int, body func(lo, hi int)) {
	parallel.For(n, streamPiece, func(lo, hi int) {
		for ; lo < hi; lo += streamRun {
			body(lo, min(lo+streamRun, hi))
		}
	})
}
