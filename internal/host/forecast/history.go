// Package forecast predicts an order of accesses from its past: what followed the same accesses last time will follow
// again. So it learns a training step of any shape, and need not be told where one ends.
//
// The pool forecasts its pins, to move pages ahead of need, and stage 3 its chunks, to gather them ahead of need.
package forecast

import (
	"cmp"
	"iter"
	"math"
	"slices"
)

// A Tick counts accesses. It is the time in which the forecasts of several histories are compared.
type Tick int64

// Never is when an access that is not forecast is due.
const Never Tick = math.MaxInt64

// A History is one series of accesses, each described by a T. The zero History is empty.
type History[T any] struct {
	accesses []access[T]
	first    int // the position of accesses[0]: older ones have been forgotten
	items    int // that are in accesses

	// The accesses from position next on are forecast to happen again, each lag ticks after it did.
	next   int
	lag    Tick
	streak int // how many of the latest accesses agree with those before next
}

type access[T any] struct {
	item  *Item[T] // nil once it is forgotten: such an access stands for that of any new item, as of scratch memory
	at    Tick
	value T
}

// An Item is a thing that is accessed, known by its address. It may be in several histories.
type Item[T any] struct{ occurrences []occurrences[T] }

// occurrences lists the positions of one item in one history, in order.
type occurrences[T any] struct {
	in        *History[T]
	positions []int
}

// Len returns the number of accesses that are remembered.
func (h *History[T]) Len() int { return len(h.accesses) }

func (h *History[T]) end() int                   { return h.first + len(h.accesses) }
func (h *History[T]) at(position int) *access[T] { return &h.accesses[position-h.first] }

func (h *History[T]) find(item *Item[T]) int {
	return slices.IndexFunc(item.occurrences, func(o occurrences[T]) bool { return o.in == h })
}

// Record adds an access, and moves the forecast along.
func (h *History[T]) Record(item *Item[T], value T, now Tick) {
	i := h.find(item)
	if i < 0 {
		i, item.occurrences = len(item.occurrences), append(item.occurrences, occurrences[T]{in: h})
		h.items++
	}
	earlier := item.occurrences[i].positions
	switch {
	case h.next < h.end() && (h.at(h.next).item == item || h.at(h.next).item == nil && len(earlier) == 0):
		h.follow(h.next, h.streak, now)
	case len(earlier) > 0:
		position, streak := h.bestMatch(earlier)
		h.follow(position, streak, now)
	case h.next == h.end(): // nothing has repeated yet
		h.next++
	}
	item.occurrences[i].positions = append(item.occurrences[i].positions, h.end())
	h.accesses = append(h.accesses, access[T]{item, now, value})

	// Room for a step of many passes, in memory that is small beside the items'.
	if h.Len() > 4096+32*h.items {
		h.forgetOldest(h.Len() / 2)
	}
}

func (h *History[T]) follow(position, streak int, now Tick) {
	h.next, h.streak, h.lag = position+1, streak+1, now-h.at(position).at
}

// bestMatch returns the position that the most of the latest accesses also led up to, and how many did.
// Of equals it takes the latest.
func (h *History[T]) bestMatch(positions []int) (best, longest int) {
	const candidates, context = 64, 32
	for _, position := range positions[max(len(positions)-candidates, 0):] {
		n := 0
		for n < context && position-n > h.first && h.at(position-n-1).item == h.at(h.end()-n-1).item {
			n++
		}
		if n >= longest {
			best, longest = position, n
		}
	}
	return best, longest
}

// due returns when the access at a position is forecast to happen again. A history that is late stays late.
func (h *History[T]) due(position int, now Tick) Tick {
	return h.at(position).at + max(h.lag, now-h.at(h.next).at)
}

// Clear forgets all accesses.
func (h *History[T]) Clear() { h.forgetOldest(h.Len()) }

func (h *History[T]) forgetOldest(n int) {
	for _, old := range h.accesses[:n] {
		if item := old.item; item != nil {
			i := h.find(item)
			if item.occurrences[i].positions = item.occurrences[i].positions[1:]; len(item.occurrences[i].positions) == 0 {
				item.occurrences = slices.Delete(item.occurrences, i, i+1)
				h.items--
			}
		}
	}
	h.accesses = slices.Delete(h.accesses, 0, n)
	if h.first += n; h.next < h.first {
		h.next = h.end()
	}
}

// Next returns the item's soonest access in any forecast, and when that is due.
func (item *Item[T]) Next(now Tick) (soonest Tick, value T) {
	soonest = Never
	for _, o := range item.occurrences {
		if i, _ := slices.BinarySearch(o.positions, o.in.next); i < len(o.positions) {
			if due := o.in.due(o.positions[i], now); due < soonest {
				soonest, value = due, o.in.at(o.positions[i]).value
			}
		}
	}
	return soonest, value
}

// Forget takes an item that is gone out of every history. Its accesses are forecast as the zero T.
func (item *Item[T]) Forget() {
	for _, o := range item.occurrences {
		for _, position := range o.positions {
			*o.in.at(position) = access[T]{at: o.in.at(position).at}
		}
		o.in.items--
	}
	item.occurrences = nil
}

// Upcoming yields up to n accesses, soonest first, from the forecasts of those histories that have been right
// at least streak times in a row.
func Upcoming[T any](histories iter.Seq[*History[T]], streak, n int, now Tick) iter.Seq[T] {
	type cursor struct {
		in       *History[T]
		position int
		due      Tick
	}
	return func(yield func(T) bool) {
		var queue []cursor // the latest first
		enqueue := func(h *History[T], position int) {
			if h.streak >= streak && position < h.end() {
				c := cursor{h, position, h.due(position, now)}
				i, _ := slices.BinarySearchFunc(queue, c, func(a, b cursor) int { return cmp.Compare(b.due, a.due) })
				queue = slices.Insert(queue, i, c)
			}
		}
		for h := range histories {
			enqueue(h, h.next)
		}
		for i := 0; i < n && len(queue) > 0; i++ {
			c := queue[len(queue)-1]
			if queue = queue[:len(queue)-1]; !yield(c.in.at(c.position).value) {
				return
			}
			enqueue(c.in, c.position+1)
		}
	}
}
