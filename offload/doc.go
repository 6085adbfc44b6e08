// Package offload keeps pages of memory under a budget, by moving those not in use to a slower tier.
//
// Most programs only make a [Pool], give it to their engines and read its [Stats]. The rest of the API is for
// putting memory of your own under the same budget.
//
// A tier is a place for bytes: an accelerator's memory if there is one, then host memory, then a swap file or
// a page's own source.
// A [Page] is a run of bytes that lies in one tier at a time. A [Pin] brings it to the first tier and keeps it
// there. An [Account] owns pages, and is guaranteed room for some bytes of pins, so that users of one pool cannot
// starve each other and no request ever waits for room.
//
// Beside an accelerator, work that the CPU can do as well may go to its pages rather than have them come to it: see
// [Account.PinOnHost]. Such pages, called anchors, are the first to leave a full accelerator, and do not come back.
//
// The pool owns all the memory, which lies outside the Go heap. A pin's buffer must not be used after its Release.
//
// The pool learns the order in which each account pins its pages. Once a tier has overflowed, it evicts those
// that are needed last, and in the background it fetches those that are needed next and sends others down to make room.
// Pins in another order are slower, never wrong.
//
// Inside, a planner with no I/O decides each move, and a mover carries it out.
package offload
