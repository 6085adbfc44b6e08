package nccl

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
	"github.com/zeroshard/zeroshard/internal/ranks/outcome"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// Run calls body with the group over, which uses NCCL until every rank's body has returned. It is collective.
//
// If any rank lacks the library, or a GPU of its own, all return an error that says so, and none calls body. Otherwise
// Run returns the error of this rank's body, which like a panic takes the rank out of the group and ends the others'
// waits. Errors wrap a [*comm.RankError].
func Run(ctx context.Context, over comm.Group, on device.Device, body func(ctx context.Context, group comm.Group) error) error {
	m := rendezvous.Handle(over).Member()
	t, err := join(ctx, m, on)
	if err != nil {
		return err
	}
	outcome.Guard(m.Rank(), func() error { return body(ctx, over) }, func(failure error) {
		if err = failure; err != nil {
			_ = t.abandon(err)
		}
		t.finish(m.Untold())
		m.Use(t.under)
	})
	return err
}

// join puts a transport that is ready for use under m.
func join(ctx context.Context, m *rendezvous.Member, on device.Device) (*transport, error) {
	m.Lock()
	defer m.Unlock()
	mine, missing := findResources(on)
	request := rendezvous.Request{Urgency: rendezvous.Together, Call: "the start of NCCL"}
	posts, err := m.Wait(ctx, request, func() []byte { return mine.describe(missing) })
	if err != nil {
		return nil, err
	}
	shared, err := inspect(m, posts, missing)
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

// resources are what a rank needs.
type resources struct {
	nccl *nvidia.NCCL
	gpu  *gpu.GPU
	uuid [16]byte
}

func findResources(on device.Device) (r resources, err error) {
	var ok bool
	if r.gpu, ok = gpu.Of(on); !ok {
		return r, fmt.Errorf("NCCL needs a GPU, and the device is %v", on)
	}
	if r.nccl, err = nvidia.LoadNCCL(); err != nil {
		return r, err
	}
	r.uuid, err = r.gpu.UUID()
	return r, err
}

// process tells this process from every other.
var process = rand.Text()

func (r resources) describe(missing error) (w wire.Writer) {
	w.Fault(missing)
	w.Bytes(r.uuid[:])
	w.Text(process)
	return w
}

// inspect returns the same error on every rank, if any lacks something. It reports whether ranks share a process.
func inspect(m *rendezvous.Member, posts []rendezvous.Post, missing error) (shared bool, err error) {
	var gpus, processes []string
	err = m.FirstFault(missing, func(rank int) error {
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
