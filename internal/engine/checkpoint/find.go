package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"
)

// Read finds every element of the spans, or fails, and starts to read them in their order. It looks through the ranks'
// files from firstFile on, round to the one before, and stops once it has them all. Each call reads those files' indices,
// so ask for many spans at once.
func (c *Checkpoint) Read(spans []Span, firstFile int) (*Stream, error) {
	for _, s := range spans {
		if err := checkSpan(c.Params, s); err != nil {
			return nil, err
		}
	}
	wanted, missing := union(spans)
	var pieces []piece
	keep := func(p piece) {
		before := missing
		for _, w := range wanted[firstAfter(wanted, p.Span):] {
			n := overlap(w, p.Span)
			if n == 0 {
				break
			}
			missing -= n
		}
		if missing < before {
			pieces = append(pieces, p)
		}
	}
	for i := 0; i < len(c.Files) && missing > 0; i++ {
		if err := c.scan((max(firstFile, 0)+i)%len(c.Files), keep); err != nil {
			return nil, err
		}
	}
	return c.stream(spans, pieces)
}

// union returns the elements of the spans as sorted ones that do not touch, and their number.
func union(spans []Span) (merged []Span, elements int) {
	for _, s := range slices.SortedFunc(slices.Values(spans), compare) {
		if n := len(merged); n > 0 && merged[n-1].samePlane(s) && s.Lo <= merged[n-1].Hi {
			merged[n-1].Hi = max(merged[n-1].Hi, s.Hi)
		} else if s.Lo < s.Hi {
			merged = append(merged, s)
		}
	}
	for _, s := range merged {
		elements += s.Hi - s.Lo
	}
	return merged, elements
}

// cover calls visit for each part of the spans in turn, with the piece that holds it. It fails if an element of theirs
// is in none of the pieces, or if any is in two. It sorts the pieces.
func (c *Checkpoint) cover(spans []Span, pieces []piece, visit func(p piece, lo, hi int)) error {
	slices.SortFunc(pieces, func(a, b piece) int { return compare(a.Span, b.Span) })
	for i := 1; i < len(pieces); i++ {
		if overlap(pieces[i-1].Span, pieces[i].Span) > 0 {
			return c.miscounted(pieces[i].Span, "is stored twice")
		}
	}
	for _, s := range spans {
		for i := firstAfter(pieces, s); s.Lo < s.Hi; i++ {
			if i == len(pieces) || !pieces[i].samePlane(s) || pieces[i].Lo > s.Lo {
				return c.miscounted(s, "is in none of its files")
			}
			hi := min(s.Hi, pieces[i].Hi)
			visit(pieces[i], s.Lo, hi)
			s.Lo = hi
		}
	}
	return nil
}

func (c *Checkpoint) miscounted(s Span, how string) error {
	parameter, plane, _ := describe(c.Params, s)
	what := fmt.Sprintf("the caller's %s state", plane)
	if parameter != nil {
		what = fmt.Sprintf("plane %.80q of %.80q", plane, *parameter)
	}
	return fmt.Errorf("the checkpoint in %s is damaged: element %d of %s %s", c.folder.Path, s.Lo, what, how)
}

// firstAfter returns the index of the first span that ends after s starts, in a sorted list without overlaps.
func firstAfter[T interface{ last() Span }](sorted []T, s Span) int {
	return sort.Search(len(sorted), func(i int) bool { return compare(sorted[i].last(), s) >= 0 })
}

func compare(a, b Span) int {
	return cmp.Or(cmp.Compare(a.Param, b.Param), cmp.Compare(a.Plane, b.Plane), cmp.Compare(a.Lo, b.Lo))
}

func overlap(a, b Span) int {
	if !a.samePlane(b) {
		return 0
	}
	return max(0, min(a.Hi, b.Hi)-max(a.Lo, b.Lo))
}

func (s Span) samePlane(t Span) bool { return s.Param == t.Param && s.Plane == t.Plane }

// last returns the span of s's last element.
func (s Span) last() Span { return Span{s.Param, s.Plane, s.Hi - 1, s.Hi} }

// Verify checks every byte of the files, and that each element is stored exactly once. It tells progress, which may be
// nil, how many of Bytes it has checked.
func (c *Checkpoint) Verify(ctx context.Context, progress func(done, total int64)) error {
	pieces, err := c.allPieces(ctx)
	if err != nil {
		return err
	}
	if progress == nil {
		progress = func(_, _ int64) {}
	}
	total := c.Bytes()
	done := total
	for _, f := range c.Files {
		done -= f.TailAt
	}
	progress(done, total)
	s, err := c.follow(inFileOrder(pieces))
	if err != nil {
		return err
	}
	defer s.Close()
	for _, p := range pieces {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if _, err := s.take(); err != nil {
			return err
		}
		done += p.end - p.start
		progress(done, total)
	}
	return nil
}

// allPieces reads every index, and checks that their pieces make up the planes and the caller's state.
func (c *Checkpoint) allPieces(ctx context.Context) ([]piece, error) {
	var ofParams, ofCaller []piece
	ignore := func(piece, int, int) {}
	for rank, f := range c.Files {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		earlier := len(ofCaller)
		err := c.scan(rank, func(p piece) {
			if p.Param == callers {
				ofCaller = append(ofCaller, p)
			} else {
				ofParams = append(ofParams, p)
			}
		})
		if err != nil {
			return nil, err
		}
		state := []Span{{callers, sharedPlane, 0, f.SharedBytes}, {callers, ownPlane, 0, f.OwnBytes}}
		if err := c.cover(state, ofCaller[earlier:], ignore); err != nil {
			return nil, err
		}
	}
	var planes []Span
	for i, p := range c.Params {
		for plane := range p.planes() {
			planes = append(planes, Span{i, plane, 0, p.Len()})
		}
	}
	if err := c.cover(planes, ofParams, ignore); err != nil {
		return nil, err
	}
	return append(ofParams, ofCaller...), nil
}
