package compute

import (
	"github.com/zeroshard/zeroshard/internal/backend/norm"
	"github.com/zeroshard/zeroshard/internal/host/parallel"
)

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

// eachTile calls body on each tile of [lo, hi), and takes back what body borrowed from w.
func (w *workspace) eachTile(lo, hi int, body func(lo, hi int)) {
	start := w.checkpoint()
	for ; lo < hi; lo += streamTile {
		body(lo, min(lo+streamTile, hi))
		w.rewind(start)
	}
}

// stream calls body, from several threads, on each tile of [0, n).
func stream(n int, body func(w *workspace, lo, hi int)) {
	inParallel(n, streamPiece, func(w *workspace, lo, hi int) {
		w.eachTile(lo, hi, func(lo, hi int) { body(w, lo, hi) })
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
