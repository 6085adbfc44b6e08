// Package room lets the readers of data refuse what would not fit in memory, before they allocate it.
package room

import "fmt"

// TooLarge says that reading would keep more of the heap live than it may.
type TooLarge struct {
	Needs int64 // the room, in bytes, that would get past this place. A later one may need more
}

func (e *TooLarge) Error() string {
	return fmt.Sprintf("needs about %d MiB to read", (e.Needs+1<<20-1)>>20)
}

// nextSteps is added to what is needed, so that the small steps after a large one do not each ask for a little more.
const nextSteps = 4 << 20

// A Room counts the bytes that are live against a limit. The zero value has none.
type Room struct {
	Limit int64
	Peak  int64 // the most that its claims have held
	held  int64
}

// Check returns an error, which starts with what and wraps a [*TooLarge], unless so many more bytes fit.
func (r *Room) Check(what string, bytes int64) error {
	if needs := r.held + bytes; r.Limit > 0 && needs > r.Limit {
		return fmt.Errorf("%s %w", what, &TooLarge{needs + nextSteps})
	}
	return nil
}

// A Claim is one holder's share of a Room.
type Claim struct {
	room  *Room
	bytes int64
}

// Claim returns an empty share.
func (r *Room) Claim() Claim { return Claim{room: r} }

// Resize makes the share so many bytes, or fails as [Room.Check] does.
func (c *Claim) Resize(what string, bytes int64) error {
	if err := c.room.Check(what, bytes-c.bytes); err != nil {
		return err
	}
	c.room.held, c.bytes = c.room.held+bytes-c.bytes, bytes
	c.room.Peak = max(c.room.Peak, c.room.held)
	return nil
}

// Release empties the share.
func (c *Claim) Release() { c.room.held, c.bytes = c.room.held-c.bytes, 0 }
