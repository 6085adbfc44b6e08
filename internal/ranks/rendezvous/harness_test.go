package rendezvous_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// A recorder is a service that keeps what it was asked and told.
type recorder struct {
	id       rendezvous.ServiceID
	served   []rendezvous.Urgency
	refusal  error // what Serve returns
	failures []error
}

func (s *recorder) Serve(_ context.Context, due rendezvous.Urgency, _ []rendezvous.Post) error {
	s.served = append(s.served, due)
	return s.refusal
}

func (s *recorder) Fail(err error) { s.failures = append(s.failures, err) }

// A peer is one rank of a test, with two services. It holds its member's lock only while it is in a call.
type peer struct {
	*rendezvous.Member
	ctx           context.Context
	first, second *recorder
}

const hangLimit = 30 * time.Second

// onRanks runs body on each rank. Ranks that hang fail their checks, when their context ends.
func onRanks(t *testing.T, ranks int, body func(p peer)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), hangLimit)
	defer cancel()
	require.NoError(t, comm.Run(ctx, ranks, func(ctx context.Context, group comm.Group) error {
		p := peer{rendezvous.Handle(group).Member(), ctx, new(recorder), new(recorder)}
		p.first.id, p.second.id = p.Register(p.first), p.Register(p.second)
		body(p)
		return nil
	}))
	require.NoError(t, ctx.Err(), "some rank hung")
}

func (p peer) wait(request rendezvous.Request, body func() []byte) ([]rendezvous.Post, error) {
	p.Lock()
	defer p.Unlock()
	return p.Wait(p.ctx, request, body)
}

// ask makes a request that has no body.
func (p peer) ask(s *recorder, urgency rendezvous.Urgency, call string) error {
	_, err := p.wait(rendezvous.Request{Service: s.id, Urgency: urgency, Call: call}, noBody)
	return err
}

// barrier is a meeting that concerns no service.
func (p peer) barrier() error {
	return p.ask(&recorder{id: rendezvous.NoService}, rendezvous.Together, "Sum")
}

func (p peer) is(ranks ...int) bool { return slices.Contains(ranks, p.Rank()) }

func noBody() []byte { return nil }

func assertFailedOn(t *testing.T, err error, rank int, cause string) {
	t.Helper()
	if origin := new(rendezvous.RankError); assert.ErrorAs(t, err, &origin) {
		assert.Equal(t, rank, origin.Rank)
		assert.EqualError(t, origin.Err, cause)
	}
}
