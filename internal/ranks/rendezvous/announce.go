package rendezvous

import (
	"context"
	"time"

	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// A notice says that a service has failed on the rank that posts it.
type notice struct {
	service ServiceID
	cause   error
}

// noticeDelay is how long a notice waits for its rank's next request before it travels alone. A rank that gives
// up usually leaves the group within this time, and can then tell the others why.
const noticeDelay = 200 * time.Millisecond

// A noticeRound carries notices alone. It is made without the lock, so that calls which need no other rank go on meanwhile.
type noticeRound struct {
	done     chan struct{}
	messages []wire.Reader
	err      error
}

// Announce fails a service on every rank. It needs no lock and does not block.
func (m *Member) Announce(service ServiceID, cause error) {
	if m.Size() == 1 {
		return
	}
	m.noticeLock.Lock()
	defer m.noticeLock.Unlock()
	m.notices = append(m.notices, notice{service, cause})
	if m.noticeTimer == nil {
		m.noticeTimer = time.AfterFunc(noticeDelay, m.deliverNotices)
	}
}

func (m *Member) deliverNotices() {
	m.Lock()
	notices := m.takeNotices()
	if len(notices) == 0 {
		m.Unlock()
		return
	}
	earlier, e := m.noticeRounds, &noticeRound{done: make(chan struct{})}
	m.noticeRounds = append(m.noticeRounds, e)
	m.Unlock()

	defer close(e.done)
	if len(earlier) > 0 {
		<-earlier[len(earlier)-1].done
	}
	e.messages, e.err = m.AllGather(context.Background(), encode(Post{}, notices))
}

// finishNoticeRounds waits until those are done with the transport, and takes in the notices that they met.
func (m *Member) finishNoticeRounds(ctx context.Context) error {
	for ; len(m.noticeRounds) > 0; m.noticeRounds = m.noticeRounds[1:] {
		e := m.noticeRounds[0]
		select {
		case <-e.done:
		case <-ctx.Done():
			return m.Alive(ctx)
		}
		if e.err != nil {
			return e.err
		}
		m.decode(e.messages)
	}
	return nil
}

func (m *Member) takeNotices() []notice {
	m.noticeLock.Lock()
	defer m.noticeLock.Unlock()
	if m.noticeTimer != nil {
		m.noticeTimer.Stop()
	}
	notices := m.notices
	m.notices, m.noticeTimer = nil, nil
	return notices
}

// Untold returns the first failure of this rank that the others have yet to hear of, if there is one.
func (m *Member) Untold() error {
	m.noticeLock.Lock()
	defer m.noticeLock.Unlock()
	if len(m.notices) == 0 {
		return nil
	}
	return m.notices[0].cause
}

// hear takes in a notice from any rank.
func (m *Member) hear(rank int, n notice) {
	if m.failed[n.service] != nil {
		return
	}
	m.failed[n.service] = &RankError{rank, n.cause}
	if s := m.services[n.service]; s != nil {
		s.Fail(m.failed[n.service])
	}
}
