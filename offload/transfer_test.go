package offload_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/device/cuda"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
	"github.com/zeroshard/zeroshard/offload"
)

func TestEveryUseOfAFrameComesAfterItsTransfers(t *testing.T) {
	devicetest.Accelerators(t, func(t *testing.T, on device.Device) {
		for seed := range uint64(20) {
			r := rand.New(rand.NewPCG(seed, 0))
			users := 1 + r.IntN(3)
			budget := offload.Budget{On: on, Device: int64(users*3+r.IntN(24)) * unit}
			if r.IntN(3) > 0 {
				budget.Host, budget.Dir = int64(users*6+3+r.IntN(30))*unit, t.TempDir()
			}
			pool := newPool(t, budget)
			var all errgroup.Group
			for user := range uint64(users) {
				account := pool.Open(offload.Need{Pinned: 3 * unit, Largest: 3 * unit})
				all.Go(func() error { return usePages(on, account, rand.New(rand.NewPCG(seed, 1+user))) })
			}
			require.NoError(t, all.Wait(), "seed %d", seed)
			assert.LessOrEqual(t, pool.Stats().Device.Peak, budget.Device)
			assert.True(t, budget.Host == 0 || pool.Stats().Host.Peak <= budget.Host)
		}
	})
}

// usePages repeats a random script, with a few changes. What it reads on the device it compares only at the end, since a
// wait would hide a missing fence.
func usePages(on device.Device, account *offload.Account, r *rand.Rand) error {
	const steps, largest = 300, 3 * unit
	n := 4 + r.IntN(14)
	pages, contents := make([]*offload.Page, n), make([][]byte, n)
	for i := range pages {
		pages[i] = account.NewPage((1 + r.IntN(3)) * unit)
	}
	type use struct {
		page                    int
		anchor, write, discards bool
	}
	draw := func() use { return use{r.IntN(n), r.IntN(3) == 0, r.IntN(2) == 0, r.IntN(12) == 0} }
	script := make([]use, 10+r.IntN(40))
	for i := range script {
		script[i] = draw()
	}
	seen, err := on.Alloc(device.Byte, steps*largest)
	if err != nil {
		return err
	}
	defer on.Free(seen)
	wanted := make([][]byte, steps)
	for step := range steps {
		u, access := script[step%len(script)], offload.Read
		if r.IntN(60) == 0 {
			u = draw()
		}
		if u.write || contents[u.page] == nil {
			access = offload.Write
		}
		held, err := pinWhereItLies(account, pages[u.page], access, u.anchor)
		if err != nil {
			return err
		}
		b, want := held.Buffer(), contents[u.page]
		if got, onHost := b.HostBytes(); onHost && !bytes.HasPrefix(got, want) {
			err = fmt.Errorf("step %d read other bytes on the host", step)
		} else if !onHost {
			wanted[step], err = want, device.Copy(seen.Slice(step*largest, step*largest+b.Len()), b)
		}
		if access == offload.Write {
			contents[u.page] = bytes.Repeat([]byte{byte(r.Int()), byte(step)}, b.Len()/2)
			err = errors.Join(err, device.Copy(b, device.Bytes(contents[u.page])))
		}
		if u.discards {
			held.Discard()
			contents[u.page] = nil
		}
		if held.Release(); err != nil {
			return err
		}
	}
	got := make([]byte, seen.Len())
	err = device.Copy(device.Bytes(got), seen)
	for step, want := range wanted {
		if !bytes.HasPrefix(got[step*largest:], want) {
			return fmt.Errorf("step %d read other bytes on the device", step)
		}
	}
	return err
}

func TestAFailedGPUEndsItsTransfersBeforeTheirMemoryGoes(t *testing.T) {
	gputest.Require(t)
	card, err := cuda.Open(0)
	require.NoError(t, err)
	const size = 80 << 20 // more than the GPU keeps of what is freed
	pool, err := offload.NewPool(offload.Budget{On: card.Device(), Device: size})
	require.NoError(t, err)
	account := pool.Open(offload.Need{})
	pin(t, account, account.NewPage(size), offload.Write).Release()
	defer pin(t, account, account.NewPage(size), offload.Write).Release()
	require.EqualValues(t, size, pool.Stats().Device.Out)

	g, _ := gpu.Of(card.Device())
	failure := errors.New("a kernel did not compile")
	require.ErrorIs(t, g.Do(func() error { return failure }), failure)
	require.NoError(t, pool.Close())
	assert.ErrorIs(t, card.Close(), failure)
}
