package zero

import "slices"

// An itinerary foretells which chunks a rank will read, from those that it read up to the end of the last backward pass.
// When it is wrong, a chunk is gathered for nothing.
type itinerary struct {
	last, now []*store
	reached   int // the visits of last that are past
}

// visit records the use of a chunk, and returns those that are likely to follow it.
func (it *itinerary) visit(s *store) (coming []*store) {
	const (
		horizon = 16      // visits that may be left out, as an embedding's are when other rows are looked up
		longest = 1 << 20 // a program that only infers never ends a pass
	)
	if n := len(it.now); n > 0 && it.now[n-1] == s || n == longest {
		return nil
	}
	it.now = append(it.now, s)
	near := func() []*store { return it.last[it.reached:min(it.reached+horizon, len(it.last))] }
	i := slices.Index(near(), s)
	if i < 0 {
		return nil
	}
	it.reached += i + 1
	return near()
}

// restart is called when a pass has ended.
func (it *itinerary) restart() {
	if len(it.now) > 0 {
		*it = itinerary{last: it.now, now: it.last[:0]}
	}
}
