package nccl

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// Run calls body with the group over, which uses NCCL until every rank's body has returned. It is collective.
//
// If any rank lacks the library, or a GPU of its own, all return an error that says so, and none calls body. Otherwise
// Run returns the error of this rank's body, which like a panic takes the rank out of the group and ends the others'
// waits. Errors wrap a [*comm.RankError].
func Run(ctx context.Context, over comm.Group, on device.Device, body func(ctx context.Context, group comm.Group) error) (err error) {
	m := rendezvous.Handle(over).Member()
	t, err := join(ctx, m, on)
	if err != nil {
		return err
	}
	err = errors.New("its goroutine exited") // stands if body calls runtime.Goexit
	defer func() {
		if err = rendezvous.Attribute(m.Rank(), err); err != nil {
			_ = t.abandon(err)
		}
		t.finish(m.Untold())
		m.Use(t.under)
	}()
	return fault.Recover(func() error { return body(ctx, over) })
}

// join puts a transport that is ready for use under m.
func join(ctx context.Context, m *rendezvous.Member, on device.Device) (*transport, error) {
	m.Lock()
	defer m.Unlock()
	mine, unfit := equip(on)
	request := rendezvous.Request{Urgency: rendezvous.Together, Call: "the start of NCCL"}
	posts, err := m.Wait(ctx, request, func() []byte { return mine.describe(unfit) })
	if err != nil {
		return nil, err
	}
	shared, err := inspect(m, posts, unfit)
	if err != nil {
		return nil, err
	}
	id, err := shareID(ctx, m, mine.nccl)
	if err != nil {
		return nil, err
	}
	t := newTransport(m.Transport(), mine.gpu, shared)
	if err := t.start(ctx, mine.gpu.NewLink(mine.nccl), id); err != nil {
		return nil, err
	}
	m.Use(t)
	return t, nil
}

// equipment is what a rank needs.
type equipment struct {
	nccl *nvidia.NCCL
	gpu  *gpu.GPU
	uuid [16]byte
}

func equip(on device.Device) (e equipment, err error) {
	var ok bool
	if e.gpu, ok = gpu.Of(on); !ok {
		return e, fmt.Errorf("NCCL needs a GPU, and the device is %v", on)
	}
	if e.nccl, err = nvidia.LoadNCCL(); err != nil {
		return e, err
	}
	e.uuid, err = e.gpu.UUID()
	return e, err
}

// process tells this process from every other.
var process = rand.Text()

func (e equipment) describe(unfit error) (w wire.Writer) {
	w.Fault(unfit)
	w.Bytes(e.uuid[:])
	w.Text(process)
	return w
}

// inspect returns the same error on every rank, if one is unfit. It reports whether any ranks share a process.
func inspect(m *rendezvous.Member, posts []rendezvous.Post, unfit error) (shared bool, err error) {
	var gpus, processes []string
	err = m.FirstFault(unfit, func(rank int) error {
		r := wire.Reader(posts[rank].Body)
		fault, uuid, process := r.Fault(), r.Text(), r.Text()
		if other := slices.Index(gpus, uuid); fault == nil && other >= 0 {
			return fmt.Errorf("it has the GPU of rank %d, and NCCL needs one for each rank", other)
		}
		shared = shared || slices.Contains(processes, process)
		gpus, processes = append(gpus, uuid), append(processes, process)
		return fault
	})
	return shared, err
}

// shareID returns an id that rank 0 makes. That starts a thread which listens until all ranks have joined.
func shareID(ctx context.Context, m *rendezvous.Member, nccl *nvidia.NCCL) (id nvidia.UniqueID, err error) {
	if m.Rank() == 0 {
		err = nccl.Err(nccl.GetUniqueID(&id))
	}
	if err := m.Agree(ctx, err); err != nil {
		return id, err
	}
	ids, err := m.AllGather(ctx, id.Bytes[:])
	if err == nil {
		copy(id.Bytes[:], ids[0])
	}
	return id, err
}
