package train

import (
	"context"
	"sync"
)

// A stop is a request that a process end soon. It ends a context at once, unless steps are under way whose work
// would be lost.
type stop struct {
	mu          sync.Mutex
	asked, held bool
	cancel      func()
}

type stopKey struct{}

// WithStop returns a context, and a function that asks whatever runs under it to stop. A run that is taking its steps
// then finishes one, saves a checkpoint, and fails with an error that says so. At any other time the context ends.
func WithStop(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(parent)
	s := &stop{cancel: cancel}
	return context.WithValue(ctx, stopKey{}, s), func() { s.set(&s.asked, true) }
}

// stopOf returns one that nobody asks for, if the context has none.
func stopOf(ctx context.Context) *stop {
	if s, ok := ctx.Value(stopKey{}).(*stop); ok {
		return s
	}
	return new(stop)
}

func (s *stop) set(field *bool, value bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if *field = value; s.asked && !s.held {
		s.cancel()
	}
}

func (s *stop) wanted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.asked
}
