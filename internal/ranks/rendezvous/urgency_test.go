package rendezvous_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

type urgencies = []rendezvous.Urgency

func TestEveryRankServesTheMostUrgentFirst(t *testing.T) {
	asked := urgencies{rendezvous.Soon, rendezvous.Idle, rendezvous.Now, rendezvous.Next}
	onRanks(t, len(asked), func(p peer) {
		assert.NoError(t, p.ask(p.first, asked[p.Rank()], "a request"))
		assert.NoError(t, p.ask(p.first, rendezvous.Together, "Step"))
		assert.Equal(t, urgencies{rendezvous.Now, rendezvous.Next, rendezvous.Soon, rendezvous.Idle}, p.first.served)
		assert.Empty(t, p.second.served)
	})
}

func TestARequestYieldsToAnyNumberOfMoreUrgentOnes(t *testing.T) {
	onRanks(t, 2, func(p peer) {
		for range 3 * p.Rank() {
			assert.NoError(t, p.ask(p.first, rendezvous.Now, "Acquire"))
		}
		assert.NoError(t, p.ask(p.first, rendezvous.Soon, "Add"))
		assert.Equal(t, urgencies{rendezvous.Now, rendezvous.Now, rendezvous.Now, rendezvous.Soon}, p.first.served)
	})
}

func TestARoundServesEachServiceOnceAndItsErrorEndsOnlyItsOwnWaits(t *testing.T) {
	full := errors.New("the disk is full")
	onRanks(t, 4, func(p peer) {
		p.first.refusal = full
		switch {
		case p.is(0, 1):
			assert.ErrorIs(t, p.ask(p.first, rendezvous.Now, "Acquire"), full)
		case p.is(2):
			assert.ErrorIs(t, p.ask(p.first, rendezvous.Soon, "Add"), full)
		default:
			assert.NoError(t, p.ask(p.second, rendezvous.Now, "Acquire"))
		}
		assert.Equal(t, urgencies{rendezvous.Now}, p.first.served)
		assert.Equal(t, urgencies{rendezvous.Now}, p.second.served)
	})
}

func TestAMeetingReturnsTheBodiesOfItsLastRound(t *testing.T) {
	onRanks(t, 2, func(p peer) {
		if p.is(1) {
			assert.NoError(t, p.ask(p.first, rendezvous.Now, "Acquire"))
		}
		request := rendezvous.Request{Urgency: rendezvous.Together, Call: "Sum"}
		posts, err := p.wait(request, func() []byte { return []byte{byte(p.Rank()), byte(len(p.first.served))} })
		assert.NoError(t, err)
		assert.Equal(t, []rendezvous.Post{{Request: request, Body: []byte{0, 1}}, {Request: request, Body: []byte{1, 1}}}, posts)
	})
}

func TestADeadlockNamesBothCallsAndChangesNothing(t *testing.T) {
	for want, last := range map[string]func(p peer) error{
		"rank 0 is in Step and rank 2 in Save": func(p peer) error {
			return p.ask(p.first, rendezvous.Together, "Save")
		},
		"rank 0 is in Step of .* 1 and rank 2 in Step of .* 2": func(p peer) error {
			return p.ask(p.second, rendezvous.Together, "Step")
		},
		"rank 0 is in Step of .* 1 and rank 2 in End of .* 2": func(p peer) error {
			return p.ask(p.second, rendezvous.Idle, "End")
		},
		"rank 0 is in Step of .* 1 and rank 2 in Sum": peer.barrier,
	} {
		onRanks(t, 3, func(p peer) {
			var err error
			if p.is(2) {
				err = last(p)
			} else {
				err = p.ask(p.first, rendezvous.Together, "Step")
			}
			if refusal := new(fault.Refusal); assert.ErrorAs(t, err, &refusal, want) {
				assert.Equal(t, fault.OutOfStep, refusal.Kind)
				assert.Regexp(t, want+"$", refusal.Cause)
			}
			assert.Empty(t, append(p.first.served, p.second.served...))
			assert.NoError(t, p.barrier())
		})
	}
}

func TestAFailedPassReachesRanksThatWaitElsewhere(t *testing.T) {
	onRanks(t, 3, func(p peer) {
		end := rendezvous.Request{Service: p.first.id, Urgency: rendezvous.Idle, Call: "End"}
		if p.is(1) {
			end.Failure = errors.New("a bad batch")
		} else {
			assertFailedOn(t, p.barrier(), 1, "a bad batch")
		}
		// Rank 1 has waited on, so all end the pass together.
		posts, err := p.wait(end, noBody)
		if assert.NoError(t, err) {
			assert.EqualError(t, posts[1].Failure, "a bad batch")
		}
		assert.Equal(t, urgencies{rendezvous.Idle}, p.first.served)
	})
}
