// Package offload keeps pages of memory under a budget, by moving those not in use to a slower tier.
//
// Most programs only make a [Pool], give it to their engines and read its [Stats]. The rest of the API is for
// putting memory of your own under the same budget.
//
// A tier is a place for bytes: an accelerator's memory if there is one, then host memory, then a swap file.
// A [Page] is a run of bytes that lies in one tier at a time. A [Pin] brings it to the first tier and keeps it
// there. An [Account] owns pages, and is guaranteed room for some bytes of pins, so that users of one pool cannot
// starve each other and no request ever waits for room.
//
// The pool owns all the memory, which lies outside the Go heap. A pin's buffer must not be used after its Release.
//
// The pool learns the order in which each account pins its pages. Once some have had to go to disk, it evicts those
// that are needed last, and in the background it reads those that are needed next and writes others to make room.
// Pins in another order are slower, never wrong.
//
// Inside, a planner with no I/O decides each move, and a mover carries it out.
package offload
