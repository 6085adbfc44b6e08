package checkpoint

import "context"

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
