package rendezvous_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// A tally is a service that records what it has served.
type tally struct{ served []rendezvous.Urgency }

func (s *tally) Serve(_ context.Context, due rendezvous.Urgency, _ []rendezvous.Post) error {
	s.served = append(s.served, due)
	return nil
}

func (*tally) Fail(error) {}

func TestABystanderServesReadsAndTakesPartInNothingElse(t *testing.T) {
	require.NoError(t, comm.Run(t.Context(), 2, func(ctx context.Context, group comm.Group) error {
		m, service := rendezvous.Handle(group).Member(), new(tally)
		m.Lock()
		defer m.Unlock()
		id := m.Register(service)
		ask := func(urgency rendezvous.Urgency) {
			_, err := m.Wait(ctx, rendezvous.Request{Service: id, Urgency: urgency, Call: "a test"}, func() []byte { return nil })
			assert.NoError(t, err)
		}
		attend := func(awaited bool) { assert.NoError(t, m.Attend(ctx, func() bool { return awaited })) }
		if m.Rank() == 0 {
			ask(rendezvous.Now)
		} else {
			attend(false) // It would otherwise take the place of the next.
			attend(true)
			attend(true)
			assert.Equal(t, []rendezvous.Urgency{rendezvous.Now}, service.served)
		}
		ask(rendezvous.Soon)
		assert.Equal(t, []rendezvous.Urgency{rendezvous.Now, rendezvous.Soon}, service.served)
		return nil
	}))
}
