package rendezvous

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// Urgency says when a request is served. A round serves only the most urgent that were posted.
type Urgency int

const (
	// Now is served in the next round.
	Now Urgency = iota
	// Next yields to Now.
	Next
	// Soon yields to both, which keeps ranks in step however many such requests each of them makes.
	Soon
	// Idle is served once every rank has nothing more urgent to ask, and is waiting at the same service.
	Idle
	// Together is a meeting: every rank must be making the same call.
	Together
	// bystanding asks for nothing: see Attend.
	bystanding
)

// A Request is what a rank is waiting for.
type Request struct {
	Service ServiceID
	Urgency Urgency
	// Call names the request to the user, as in "rank 1 is in Step".
	Call string
	// Terms describe the arguments of a meeting, a line for each. See [Member.Meet].
	Terms string
	// Failure says why this rank will not do what the others expect of it. It fails a meeting. In an Idle request, those
	// that wait elsewhere than at its service get it as their error, and this rank waits on for them.
	Failure error
	// Buffer is where this rank's data comes from or goes to. It does not travel: a service finds it in this rank's post.
	Buffer device.Buffer
}

// A Post is a request as all ranks see it.
type Post struct {
	Request
	Body []byte
}

// Wait posts a request until it has been served, serving those of other ranks meanwhile, and returns the posts
// of the last round. The body is made anew for each round, since serving changes a rank's state.
//
// After a meeting, all ranks are at the same place in the same call, and may go on to exchange data.
func (m *Member) Wait(ctx context.Context, request Request, body func() []byte) ([]Post, error) {
	m.call.Store(request.Call)
	if err := m.finishNoticeRounds(ctx); err != nil {
		return nil, err
	}
	for m.failed[request.Service] == nil {
		messages, err := m.AllGather(ctx, encode(Post{request, body()}, m.takeNotices()))
		if err != nil {
			return nil, err
		}
		posts, news := m.decode(messages)
		if news {
			continue // some of the posts are void
		}
		posts[m.Rank()].Buffer = request.Buffer
		if done, err := m.serve(ctx, posts); done {
			return posts, err
		}
	}
	return nil, m.failed[request.Service]
}

// Meet is the handshake that starts a collective call. It waits for all ranks to make the same call, and fails on all if
// any has a Failure, or if their Terms differ. The posts are nil unless the ranks did meet.
func (m *Member) Meet(ctx context.Context, request Request, body func() []byte) ([]Post, error) {
	request.Urgency = Together
	posts, err := m.Wait(ctx, request, body)
	if err != nil {
		return nil, err
	}
	if err := m.FirstFault(request.Failure, func(rank int) error { return posts[rank].Failure }); err != nil {
		return posts, err
	}
	return posts, Compare(request.Call, len(posts), func(rank int) string { return posts[rank].Terms })
}

// Compare returns an error that names the first line in which some rank's description of something is not rank 0's.
func Compare(what string, ranks int, description func(rank int) string) error {
	for rank := 1; rank < ranks; rank++ {
		if description(rank) == description(0) {
			continue
		}
		a, b := strings.Split(description(0), "\n"), strings.Split(description(rank), "\n")
		for len(a) > 1 && len(b) > 1 && a[0] == b[0] {
			a, b = a[1:], b[1:]
		}
		cause := fmt.Sprintf("ranks differ in %s: rank 0 has %s, but rank %d has %s", what, a[0], rank, b[0])
		return &fault.Refusal{Kind: fault.RanksDiffer, Cause: cause, Remedy: "give every rank the same"}
	}
	return nil
}

// Attend takes part in a round for a rank that is in no call, so that others can be served what they want Now. It would
// block until they start one, so it does nothing unless awaited reports that they have.
func (m *Member) Attend(ctx context.Context, awaited func() bool) error {
	if !awaited() {
		return nil
	}
	if err := m.finishNoticeRounds(ctx); err != nil || !awaited() {
		return err
	}
	messages, err := m.AllGather(ctx, encode(Post{Request: Request{Urgency: bystanding}}, m.takeNotices()))
	if err != nil {
		return err
	}
	if posts, news := m.decode(messages); !news {
		_, _ = m.serve(ctx, posts) // A service that fails tells this rank's next call.
	}
	return nil
}

// encode makes a rank's message for one round.
func encode(mine Post, notices []notice) (w wire.Writer) {
	w.Int(int(mine.Service), int(mine.Urgency))
	w.Text(mine.Call)
	w.Text(mine.Terms)
	w.Fault(mine.Failure)
	w.Bytes(mine.Body)
	for _, n := range notices {
		w.Int(int(n.service))
		w.Fault(n.cause)
	}
	return w
}

// decode returns a round's posts. It takes in the notices that came with them, and reports whether there were any.
func (m *Member) decode(messages []wire.Reader) (posts []Post, news bool) {
	posts = make([]Post, len(messages))
	for rank, r := range messages {
		posts[rank] = Post{Request{Service: ServiceID(r.Int()), Urgency: Urgency(r.Int()), Call: r.Text(), Terms: r.Text(), Failure: r.Fault()}, r.Bytes()}
		for len(r) > 0 {
			m.hear(rank, notice{ServiceID(r.Int()), r.Fault()})
			news = true
		}
	}
	return posts, news
}

// serve does what a round's posts call for, and reports whether this rank's wait is over.
func (m *Member) serve(ctx context.Context, posts []Post) (done bool, result error) {
	due, services, err := decide(posts)
	mine := posts[m.Rank()]
	if due != Now && slices.ContainsFunc(posts, func(p Post) bool { return p.Urgency == bystanding }) {
		return false, nil
	}
	if err != nil {
		if rank := slices.IndexFunc(posts, func(p Post) bool { return p.Urgency == Idle && p.Failure != nil }); rank >= 0 {
			return mine.Service != posts[rank].Service, &RankError{rank, posts[rank].Failure}
		}
		return true, err
	}
	for _, id := range services {
		if err := m.services[id].Serve(ctx, due, posts); id == mine.Service {
			result = err
		}
	}
	return mine.Urgency == due || result != nil, result
}

// decide returns the urgency that a round serves and the services that must act, in the order that they do.
func decide(posts []Post) (due Urgency, services []ServiceID, err error) {
	due = Together
	for _, p := range posts {
		due = min(due, p.Urgency)
	}
	first := posts[0]
	for rank, p := range posts {
		switch {
		case due >= Idle && p.Service != first.Service:
			return due, nil, outOfStep(first.describe(), rank, p.describe())
		case due == Together && p.Call != first.Call:
			return due, nil, outOfStep(first.Call, rank, p.Call)
		case due != Together && p.Urgency == due && !slices.Contains(services, p.Service):
			services = append(services, p.Service)
		}
	}
	return due, services, nil
}

func outOfStep(first string, rank int, other string) error {
	return &fault.Refusal{
		Kind: fault.OutOfStep, Cause: fmt.Sprintf("ranks are out of step: rank 0 is in %s and rank %d in %s", first, rank, other),
		Remedy: "make the same calls on every rank, with empty passes where one has no data",
	}
}

func (r Request) describe() string {
	if r.Service == NoService {
		return r.Call
	}
	return fmt.Sprintf("%s of the group's engine number %d", r.Call, r.Service)
}
