package ops

import (
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// A party is the ranks that compute one operator together, in a fixed series of meetings. A rank whose tape has failed
// still comes to the next one, to say why. That ends the series for all.
type party struct {
	*rendezvous.Member
	tape *Tape
	name string
	held int   // meetings so far
	err  error // why the series has ended
}

// party returns the group's ranks. The zero group gives a party with no Member, whose meetings do nothing.
func (t *Tape) party(name string, group comm.Group) *party {
	return &party{Member: rendezvous.Handle(group).Member(), tape: t, name: name}
}

// meet waits for all ranks to reach the same step, and returns each one's message. If there is an error, it is the same
// on every rank. Unless data is nil, it then moves the buffers that data gives for each peer.
func (p *party) meet(step string, mine wire.Writer, data func(peer int) (send, recv device.Buffer)) ([]wire.Reader, error) {
	if p.held++; p.err != nil || p.Member == nil {
		return nil, p.err
	}
	p.Lock()
	defer p.Unlock()
	request := rendezvous.Request{Call: p.name + " (" + step + ")", Failure: p.tape.err}
	posts, err := p.Meet(p.tape.ctx, request, func() []byte { return mine })
	messages := make([]wire.Reader, len(posts))
	for rank, post := range posts {
		messages[rank] = post.Body
	}
	if err == nil && data != nil {
		send, recv := make([]device.Buffer, p.Size()), make([]device.Buffer, p.Size())
		for peer := range send {
			send[peer], recv[peer] = data(peer)
		}
		err = p.Exchange(p.tape.ctx, send, recv)
	}
	p.err = err
	return messages, err
}

// confer is a meeting at which each rank makes a statement. Every rank judges them all, and so comes to the same verdict.
// It reports whether the operator may go on, and fails the tape if not.
func (p *party) confer(step string, mine wire.Writer, judge func(statements []wire.Reader) error) bool {
	statements, err := p.meet(step, mine, nil)
	if err != nil {
		p.tape.Fail(err)
	} else if p.err = judge(statements); p.err != nil {
		p.tape.failf(p.name, "%w", p.err)
	}
	return p.err == nil
}

// apply is [Tape.Apply] for an operator whose Forward meets the other ranks at a step. If it fails before that, this
// rank goes there without it.
func (p *party) apply(step string, op Op) *Tensor {
	before := p.held
	op.Name, op.Once = p.name, true
	y := p.tape.Apply(op)
	if p.held == before {
		_, _ = p.meet(step, nil, nil) // the error is the tape's own
	}
	return y
}

// deal cuts x [rows, width] into a run of sends[r] rows for each rank r, and returns the runs that this rank is sent,
// of receives[r] rows, in rank order. Gradients go back the same way.
func (p *party) deal(what string, x *Tensor, width int, sends, receives []int) *Tensor {
	move := func(step string, dst, src device.Buffer, dstRows, srcRows []int) error {
		to, from := runsOf(dst, dstRows, width), runsOf(src, srcRows, width)
		_, err := p.meet(step, nil, func(peer int) (send, recv device.Buffer) { return from[peer], to[peer] })
		return err
	}
	rows := 0
	for _, n := range receives {
		rows += n
	}
	return p.apply(what, Op{
		Inputs: []*Tensor{x}, Shape: []int{rows, width}, DType: x.dtype,
		Forward: func(c Call) error { return move(what, c.Out, c.In[0], receives, sends) },
		Rules: []Rule{{For: []int{0}, Run: func(c Call) error {
			return move("the gradient of "+what, c.DIn[0], c.DOut, sends, receives)
		}}},
	})
}

// runsOf cuts b into runs of so many rows.
func runsOf(b device.Buffer, rows []int, width int) []device.Buffer {
	runs := make([]device.Buffer, len(rows))
	for i, n := range rows {
		runs[i], b = b.Slice(0, n*width), b.Slice(n*width, b.Len())
	}
	return runs
}
