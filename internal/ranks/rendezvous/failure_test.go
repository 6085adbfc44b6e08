package rendezvous_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

var errDisk = errors.New("the disk failed")

func TestAnAnnouncementTravelsWithTheNextRequestAndFailsOneService(t *testing.T) {
	onRanks(t, 2, func(p peer) {
		if p.is(1) {
			p.Announce(p.first.id, errDisk)
			p.Announce(p.first.id, errors.New("a consequence"))
		}
		assert.NoError(t, p.ask(p.second, rendezvous.Together, "Step"))
		assertFailedOn(t, p.ask(p.first, rendezvous.Together, "Step"), 1, "the disk failed")
		if assert.Len(t, p.first.failures, 1) {
			assertFailedOn(t, p.first.failures[0], 1, "the disk failed")
		}
		assert.Empty(t, p.second.failures)
	})
}

// Rank 1 makes no call until rank 0 has heard, so the announcement has to travel alone.
func TestAnAnnouncementOfAnIdleRankReachesOneThatWaits(t *testing.T) {
	heard := make(chan struct{})
	onRanks(t, 2, func(p peer) {
		if p.is(1) {
			p.Announce(p.first.id, errDisk)
			<-heard
		}
		assertFailedOn(t, p.ask(p.first, rendezvous.Now, "Acquire"), 1, "the disk failed")
		if p.is(0) {
			close(heard)
		}
		assert.Empty(t, p.first.served)
		assert.NoError(t, p.barrier())
	})
}

// Rank 0 makes no call until rank 1 has sent the announcement alone.
func TestAnAnnouncementReachesAnIdleRankAtItsNextCall(t *testing.T) {
	sent := make(chan struct{})
	onRanks(t, 2, func(p peer) {
		if p.is(1) {
			p.Announce(p.first.id, errDisk)
			assert.Eventually(t, func() bool { return p.Sent() > 0 }, hangLimit, time.Millisecond)
			close(sent)
		}
		<-sent
		assert.Empty(t, p.first.failures)
		assertFailedOn(t, p.ask(p.first, rendezvous.Together, "Step"), 1, "the disk failed")
		assert.NoError(t, p.barrier())
	})
}

func TestARevivedServiceWorksAndCanFailAgain(t *testing.T) {
	onRanks(t, 2, func(p peer) {
		for culprit := range p.Size() {
			if p.is(culprit) {
				p.Announce(p.first.id, errDisk)
			}
			assertFailedOn(t, p.ask(p.first, rendezvous.Now, "Acquire"), culprit, "the disk failed")
			assert.NoError(t, p.barrier())
			p.Revive(p.first.id)
			assert.NoError(t, p.ask(p.first, rendezvous.Now, "Acquire"))
		}
		assert.Len(t, p.first.failures, 2)
		assert.Len(t, p.first.served, 2)
	})
}

func TestACancelledRankEndsTheOthersWaitsAndTheGroup(t *testing.T) {
	for name, cancelFirst := range map[string]bool{"before its wait": true, "during its wait": false} {
		t.Run(name, func(t *testing.T) {
			var failed sync.WaitGroup
			failed.Add(2)
			onRanks(t, 3, func(p peer) {
				live := p.ctx
				switch {
				case p.is(1):
					ctx, cancel := context.WithCancelCause(live)
					defer cancel(nil)
					if p.ctx = ctx; cancelFirst {
						cancel(errors.New("interrupted"))
					} else {
						sent := p.Sent
						go func() {
							assert.Eventually(t, func() bool { return sent() > 0 }, hangLimit, time.Millisecond)
							cancel(errors.New("interrupted"))
						}()
					}
				case p.is(2):
					failed.Wait() // so that the round cannot end in any other way
				}
				assertFailedOn(t, p.barrier(), 1, "interrupted")
				if p.is(0, 1) {
					failed.Done()
				}
				failed.Wait()
				p.ctx = live
				assertFailedOn(t, p.barrier(), 1, "interrupted")
			})
		})
	}
}
