package nccl

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/host/parallel"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// pollInterval is how often a rank looks for failures while NCCL is at work.
const pollInterval = 100 * time.Millisecond

// A state is what a rank is ready for.
type state int

const (
	idle     state = iota
	offering       // the oldest exchange in its queue
	closed         // and has offered all that it started
	finished       // and all its exchanges have ended
)

// A post is what a rank says in a round.
type post struct {
	state            state
	completed        bool  // the oldest exchange that was launched has, on this rank
	large, reachable bool  // of the exchange that it offers
	cause            error // why it will offer no more
}

func (p post) encode(rank int) (w wire.Writer) {
	w.Int(int(p.state))
	w.Bool(p.completed)
	w.Bool(p.large)
	w.Bool(p.reachable)
	if p.cause != nil {
		blamed := origin(rank, p.cause)
		w.Int(blamed.Rank)
		w.Fault(blamed.Err)
	}
	return w
}

func decode(r wire.Reader) post {
	p := post{state: state(r.Int()), completed: r.Bool(), large: r.Bool(), reachable: r.Bool()}
	if len(r) > 0 {
		p.cause = &comm.RankError{Rank: r.Int(), Err: r.Fault()}
	}
	return p
}

var errOver = errors.New("the ranks have stopped using NCCL")

// coordinate holds rounds until all ranks have finished, or the transport is abandoned.
func (t *transport) coordinate() {
	defer close(t.coordinated)
	if err := t.holdRounds(); err != nil {
		_ = t.abandon(err)
	}
	t.stop(origin(t.Rank(), errOver))
	t.update(func() {
		if t.closure != nil {
			t.under.Close(t.closure)
		}
	})
	t.shut(context.Cause(t.alive))
	close(t.launches)
	for _, x := range t.launched {
		<-x.completed
		x.end(context.Cause(t.alive))
	}
}

func (t *transport) holdRounds() error {
	for {
		messages, err := t.rounds.AllGather(t.alive, t.nextPost().encode(t.Rank()))
		if err != nil {
			return err
		}
		var count [finished + 1]int
		var causes [finished + 1]error
		completed, large, reachable := true, false, true
		for _, message := range messages {
			p := decode(message)
			count[p.state]++
			causes[p.state] = cmp.Or(causes[p.state], p.cause)
			completed, large, reachable = completed && p.completed, large || p.large, reachable && p.reachable
		}
		if completed {
			t.launched[0].end(nil)
			t.launched = slices.Delete(t.launched, 0, 1)
		}
		switch {
		case count[finished] == t.Size():
			return nil
		case count[closed] > 0 || count[finished] > 0 && count[offering] > 0:
			t.shut(cmp.Or(causes[closed], causes[finished]))
		case count[offering] == t.Size() && large && reachable:
			if err := t.handOver(t.dequeue()); err != nil {
				return err
			}
		case count[offering] == t.Size():
			t.forward(t.dequeue())
		}
	}
}

// nextPost waits until this rank has something to say, or for pollInterval at most if NCCL is at work. An idle
// rank otherwise stays away, so that the transport under this one can find it silent.
func (t *transport) nextPost() post {
	var due <-chan time.Time
	if len(t.launched) > 0 {
		due = time.After(pollInterval)
	}
	for {
		if p := t.post(); p.state != idle || p.completed {
			return p
		}
		select {
		case <-t.changed:
		case <-due:
			return t.post()
		case <-t.alive.Done():
			return post{}
		}
	}
}

func (t *transport) post() post {
	t.mu.Lock()
	defer t.mu.Unlock()
	// An aborted kernel completes too, and a round may yet get out before the transport under this one is closed.
	p := post{completed: len(t.launched) > 0 && parallel.Happened(t.launched[0].completed) && t.alive.Err() == nil}
	switch {
	case len(t.queue) > 0:
		if len(t.launched) < cap(t.launches) { // or the coordinator might have to wait for the driver
			p.state, p.large, p.reachable = offering, t.queue[0].largest > small, t.queue[0].reachable
		}
	case t.closure != nil && !t.announced:
		p.state, p.cause = closed, t.closure
	case t.departure != nil && t.open.Load() == 0:
		p.state, p.cause = finished, t.departure
	}
	return p
}

func (t *transport) dequeue() (x *exchange) {
	t.mu.Lock()
	defer t.mu.Unlock()
	x = t.queue[0]
	t.queue = slices.Delete(t.queue, 0, 1)
	return x
}

// shut fails the exchanges that not all ranks have started, and any that are started later.
func (t *transport) shut(cause error) {
	t.update(func() {
		for _, x := range t.queue {
			x.end(cause)
		}
		t.queue, t.closure, t.announced = nil, cmp.Or(t.closure, cause), true
	})
}

// forward has the transport under this one carry an exchange.
func (t *transport) forward(x *exchange) {
	wait := t.under.AllToAll(x.send, x.recv)
	go func() {
		err := wait(t.alive)
		if err != nil {
			err = t.abandon(err)
		}
		x.end(err)
	}()
}

// handOver gives an exchange to the driver. Ranks that share a process each hold back the calls that wait for the
// whole GPU, from before any has launched its kernel until their own is launched.
func (t *transport) handOver(x *exchange) error {
	if t.shared {
		x.resumeSyncs = gpu.PauseSyncs()
		if err := t.untilAll(gpu.SyncsPaused); err != nil {
			x.end(t.abandon(err))
			return err
		}
	}
	t.launched = append(t.launched, x)
	t.launches <- x
	return nil
}

// untilAll holds rounds until something is true on every rank.
func (t *transport) untilAll(holds func() bool) error {
	for rest := time.Millisecond; ; rest = min(rest+rest/4, pollInterval) {
		var w wire.Writer
		w.Bool(holds())
		messages, err := t.rounds.AllGather(t.alive, w)
		if err != nil || !slices.ContainsFunc(messages, func(r wire.Reader) bool { return !r.Bool() }) {
			return err
		}
		time.Sleep(rest)
	}
}
