package nccl_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/comm/nccl"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
	"github.com/zeroshard/zeroshard/internal/testkit/transporttest"
)

type body = func(context.Context, comm.Group) error

const large = 10_000

func goroutines(t *testing.T, ranks int) transporttest.World {
	run := func(ctx context.Context, body body) error { return comm.Run(ctx, ranks, body) }
	return transporttest.World{Ranks: ranks, Run: run, Dir: t.TempDir(), Large: large}
}

// withNCCL gives each rank the GPU of its number.
func withNCCL(t *testing.T, under transporttest.World) transporttest.World {
	var gpus []device.Device
	for rank := range under.Ranks {
		gpus = append(gpus, gputest.Device(t, rank))
	}
	w := under
	w.Own = func(rank int) device.Device { return gpus[rank] }
	w.Run = func(ctx context.Context, body body) error {
		return under.Run(ctx, func(ctx context.Context, group comm.Group) error {
			return nccl.Run(ctx, group, gpus[group.Rank()], body)
		})
	}
	return w
}

func TestSuite(t *testing.T) {
	ranks := 3
	if gputest.OnHardware() {
		ranks = 2 // which more machines have, and which join sooner
	}
	withNCCL(t, goroutines(t, ranks)).Test(t)
}

// A meter notes the largest buffer that a transport is given.
type meter struct {
	comm.Transport
	largest atomic.Int64
}

func (m *meter) AllToAll(send, recv []device.Buffer) func(context.Context) error {
	for _, b := range send {
		m.largest.Store(max(m.largest.Load(), int64(b.Size())))
	}
	return m.Transport.AllToAll(send, recv)
}

func TestOnlyLargeExchangesThatEveryGPUReachesGoByNCCL(t *testing.T) {
	for _, ranks := range []int{1, 2} {
		t.Run(fmt.Sprint(ranks), func(t *testing.T) {
			under := goroutines(t, ranks)
			own := withNCCL(t, under).Own
			under.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
				beneath, gpu := &meter{Transport: transport}, own(transport.Rank())
				group := comm.NewGroup(beneath)
				staysBeneath := func(on device.Device, n int) bool {
					beneath.largest.Store(0)
					assert.NoError(t, transporttest.Start(t, transporttest.TransportOf(group), on, 0, n).Wait(ctx))
					return beneath.largest.Load() == int64(4*n)
				}
				assert.NoError(t, nccl.Run(ctx, group, gpu, func(context.Context, comm.Group) error {
					assert.False(t, staysBeneath(gpu, large))
					assert.False(t, staysBeneath(gpu.Host(), large))
					assert.True(t, staysBeneath(gpu, 1000))
					assert.True(t, staysBeneath([]device.Device{device.CPU(), gpu}[group.Rank()], large))
					return nil
				}))
				assert.True(t, staysBeneath(gpu, large), "the group is as it was")
			})
		})
	}
}

func TestEveryRankLearnsThatOneIsUnfit(t *testing.T) {
	refused := func(t *testing.T, on []device.Device, rank int, cause string) {
		assert.NoError(t, comm.Run(t.Context(), len(on), func(ctx context.Context, group comm.Group) error {
			err := nccl.Run(ctx, group, on[group.Rank()], func(context.Context, comm.Group) error { panic("it was called") })
			transporttest.AssertBlames(t, err, rank, cause)
			return group.Sum(ctx, nil)
		}))
	}
	t.Run("no GPU at all", func(t *testing.T) { refused(t, []device.Device{device.CPU(), {}}, 0, "NCCL needs a GPU") })
	t.Run("no GPU on one", func(t *testing.T) {
		refused(t, []device.Device{gputest.Device(t, 0), device.CPU()}, 1, "NCCL needs a GPU")
	})
	t.Run("one GPU for two", func(t *testing.T) {
		refused(t, []device.Device{gputest.Device(t, 0), gputest.Device(t, 0)}, 1, "it has the GPU of rank 0")
	})
}

// The example cannot have its output checked in the usual way, since that could not skip.
func TestExample(t *testing.T) {
	gputest.Device(t, 1)
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	defer output.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = output
	Example()
	printed, err := os.ReadFile(output.Name())
	require.NoError(t, err)
	assert.Equal(t, "the gradient's norm is 128\n", string(printed))
}
