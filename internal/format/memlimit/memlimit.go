// Package memlimit lets the readers of data refuse what would not fit in memory, before they allocate it.
package memlimit

import (
	"fmt"
	"runtime"
)

// TooLarge says that reading would keep more of the heap live than it may.
type TooLarge struct {
	Needs int64 // the limit, in bytes, that would get past this place. A later one may need more
}

func (e *TooLarge) Error() string {
	return fmt.Sprintf("needs about %d MiB to read", (e.Needs+1<<20-1)>>20)
}

// nextSteps is added to what is needed, so that the small steps after a large one do not each ask for a little more.
const nextSteps = 4 << 20

// A Limit counts the bytes of heap that are live, against the most that may be.
type Limit struct {
	Bytes int64 // 0 for no limit
	Peak  int64 // the most that its claims have held
	held  int64
}

// Check returns an error, which starts with what and wraps a [*TooLarge], unless so many more bytes fit.
func (l *Limit) Check(what string, bytes int64) error {
	if needs := l.held + bytes; l.Bytes > 0 && needs > l.Bytes {
		return fmt.Errorf("%s %w", what, &TooLarge{needs + nextSteps})
	}
	return nil
}

// A Claim is one holder's share of a Limit.
type Claim struct {
	limit *Limit
	bytes int64
}

// Claim returns an empty share.
func (l *Limit) Claim() Claim { return Claim{limit: l} }

// Resize makes the share so many bytes, or fails as [Limit.Check] does.
func (c *Claim) Resize(what string, bytes int64) error {
	if err := c.limit.Check(what, bytes-c.bytes); err != nil {
		return err
	}
	c.limit.held, c.bytes = c.limit.held+bytes-c.bytes, bytes
	c.limit.Peak = max(c.limit.Peak, c.limit.held)
	return nil
}

// Release empties the share.
func (c *Claim) Release() { c.limit.held, c.bytes = c.limit.held-c.bytes, 0 }

// CollectBefore collects the garbage if the bytes that are about to be allocated are many. A Limit counts only what
// is live, and the runtime's own limit is heeded too late to keep one large buffer from lying beside the last.
func CollectBefore(bytes int64) {
	const many = 8 << 20 // filling them takes longer than a collection
	if bytes >= many {
		runtime.GC()
	}
}
