package bridge

import (
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

type group struct {
	comm.Group
	transport *transport
}

type joinArgs struct {
	Rank, Size int
	Callback   uintptr // void (*)(const char *order, char *answer, size_t room); none with one rank
}

func join(s *Server, args joinArgs) (handle, error) {
	t := &transport{joinArgs: args}
	if args.Size == 1 {
		return s.keep(&group{comm.Single(), t}), nil
	}
	return s.keep(&group{comm.NewGroup(t), t}), nil
}

type sumArgs struct{ Values []float64 }

func (g *group) sum(args sumArgs) ([]float64, error) { return args.Values, g.Sum(ctx, args.Values) }

func (g *group) member() *rendezvous.Member { return rendezvous.Handle(g.Group).Member() }

type attendArgs struct{ Exchange int64 }

// attend answers another rank's summons to an exchange, whatever the script is doing. It does not wait.
func (g *group) attend(args attendArgs) (none, error) {
	go func() {
		m := g.member()
		m.Lock()
		defer m.Unlock()
		// Outside a call, the first exchange that this rank has not started is that of a new round.
		_ = m.Attend(ctx, func() bool { return g.transport.started.Load() < args.Exchange }) // A failure ends the group.
	}()
	return none{}, nil
}

// finish serves the other ranks' reads until their scripts have ended too, or they make a call that needs this one's.
func (g *group) finish(none) (none, error) { return none{}, g.meet("the end of its script") }

// meet waits for all ranks to come to the same place, which an error names.
func (g *group) meet(place string) error {
	m := g.member()
	m.Lock()
	defer m.Unlock()
	_, err := m.Wait(ctx, rendezvous.Request{Urgency: rendezvous.Together, Call: place}, func() []byte { return nil })
	return err
}

// free returns once no thread is in the callback, and none will enter it again: Python is about to end.
func (g *group) free() {
	g.Close(nil)
	g.transport.asking.Lock()
	defer g.transport.asking.Unlock()
}
