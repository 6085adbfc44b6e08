package room

import "runtime"

// Sweep is called before so many bytes are allocated. If they are many, it collects the garbage: a Room counts only
// what is live, and the runtime's own limit is heeded too late to keep one large buffer from lying beside the last.
func Sweep(bytes int64) {
	const many = 8 << 20 // filling them takes longer than a collection
	if bytes >= many {
		runtime.GC()
	}
}
