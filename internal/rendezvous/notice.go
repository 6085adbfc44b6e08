package rendezvous

import (
	"context"
	"time"
)

// A notice says that a service has failed on the rank that posts it.
type notice struct {
	service ServiceID
	cause   error
}

// courierDelay is how long a notice waits for its rank's next request before it travels alone. A rank that gives
// up usually leaves the group within this time, and can then tell the others why.
const courierDelay = 200 * time.Millisecond

// Announce fails a service on every rank. It needs no lock and does not block.
func (m *Member) Announce(service ServiceID, cause error) {
	if m.Size() == 1 {
		return
	}
	m.noticeLock.Lock()
	defer m.noticeLock.Unlock()
	m.notices = append(m.notices, notice{service, cause})
	if m.courier == nil {
		m.courier = time.AfterFunc(courierDelay, m.deliverNotices)
	}
}

func (m *Member) deliverNotices() {
	m.Lock()
	defer m.Unlock()
	if notices := m.takeNotices(); len(notices) > 0 {
		_, _, _ = m.round(context.Background(), Post{}, notices) // if the transport has failed, all know already
	}
}

func (m *Member) takeNotices() []notice {
	m.noticeLock.Lock()
	defer m.noticeLock.Unlock()
	if m.courier != nil {
		m.courier.Stop()
	}
	notices := m.notices
	m.notices, m.courier = nil, nil
	return notices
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
