package offload_test

import (
	"bytes"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/offload"
)

// Each goroutine goes round its own pages, so that the pool works ahead of it, and now and then discards or frees one
// that may be moving. The pages of one alone overflow the budget, since the goroutines need not overlap.
func TestAccountsWorkAtOnceWithinTheirGuarantees(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		const users, each, largest = 3, 40, 2 * unit
		budget := offload.Budget{On: on, Host: 8 * largest, Dir: t.TempDir()}
		if on != on.Host() {
			budget.Device = users * largest
		}
		pool := newPool(t, budget)
		var group sync.WaitGroup
		for user := range uint64(users) {
			account := pool.Open(offload.Need{Pinned: largest, Largest: largest})
			group.Go(func() {
				defer account.Close()
				random := rand.New(rand.NewPCG(user, 1))
				pages, contents := make([]*offload.Page, each), make([][]byte, each)
				for round := range 10 * each {
					i, soon := round%len(pages), (round+2)%len(pages)
					if fate := random.IntN(20); pages[soon] != nil && fate < 2 {
						contents[soon] = nil
						if pages[soon].Discard(); fate == 0 {
							pages[soon].Free()
							pages[soon] = nil
						}
					}
					if pages[i] == nil {
						pages[i] = account.NewPage(1 + random.IntN(largest))
					}
					access := offload.Access(random.IntN(2))
					held, err := pinWhereItLies(account, pages[i], access, i%3 == 0)
					if !assert.NoError(t, err) {
						return
					}
					got := make([]byte, held.Buffer().Len())
					assert.NoError(t, device.Copy(device.Bytes(got), held.Buffer()))
					assert.True(t, contents[i] == nil || bytes.Equal(contents[i], got))
					if access == offload.Write {
						contents[i] = bytes.Repeat([]byte{byte(round)}, len(got))
						assert.NoError(t, device.Copy(held.Buffer(), device.Bytes(contents[i])))
					}
					held.Release()
				}
			})
		}
		group.Wait()
		pool.Drain()
		stats := pool.Stats()
		assert.Positive(t, stats.Disk.Out)
		assert.LessOrEqual(t, stats.Host.Peak, budget.Host)
		assert.Zero(t, stats.Host.Held+stats.Device.Held+stats.Disk.Held)
	})
}

// pinWhereItLies pins a page on the device, unless it is an anchor and belongs on the host.
func pinWhereItLies(account *offload.Account, page *offload.Page, access offload.Access, anchor bool) (*offload.Pin, error) {
	if anchor {
		if pins, err := account.PinOnHost(access, []*offload.Page{page}); err != nil {
			return nil, err
		} else if pins != nil {
			return pins[0], nil
		}
	}
	return account.Pin(page, access)
}

func TestLearntPinsNeverWaitForAnyTier(t *testing.T) {
	devicetest.Accelerators(t, func(t *testing.T, on device.Device) {
		for _, host := range []int64{0, 16 * unit} {
			var waits atomic.Int64
			pool := newPool(t, offload.Budget{On: on, Device: 16 * unit, Host: host, Dir: t.TempDir(), Observe: func(e offload.Event) {
				if e.Kind == offload.Wait {
					waits.Add(1)
				}
			}})
			account := pool.Open(offload.Need{})
			pages := newPages(account, 64)
			var before offload.Stats
			for range 4 {
				waits.Store(0)
				before = pool.Stats()
				for _, page := range pages {
					if !page.AtTop() {
						waits.Add(1) // The accelerator would, for its copy.
					}
					pin(t, account, page, offload.Write).Release()
					pool.Drain() // stands for computing
				}
			}
			assert.Zero(t, waits.Load(), "with %d bytes on the host", host)
			assert.GreaterOrEqual(t, pool.Stats().Device.In-before.Device.In, int64(48*unit))
			assert.Equal(t, host > 0, pool.Stats().Disk.Out > before.Disk.Out)
		}
	})
}

// crowded returns a quiet pool that is full of an account's pages, the first of them on disk. Its writes go through write.
func crowded(t *testing.T, write func() error) (pool *offload.Pool, owner *offload.Account, first *offload.Page, tap *atomic.Bool) {
	pool, tap = newPool(t, offload.Budget{Host: 16 * unit, Dir: t.TempDir()}), new(atomic.Bool)
	sound := *pool.Disk()
	*pool.Disk() = tappedDisk{Disk: sound, write: func(block []byte, offset int64) (int, error) {
		if tap.Load() {
			if err := write(); err != nil {
				return 0, err
			}
		}
		return sound.WriteAt(block, offset)
	}}
	owner = pool.Open(offload.Need{})
	first = owner.NewPage(unit)
	pin(t, owner, first, offload.Write).Release()
	for range 30 {
		pin(t, owner, owner.NewPage(unit), offload.Write).Release()
	}
	pool.Drain()
	return pool, owner, first, tap
}

func TestBackgroundFailureGoesToThePagesOwner(t *testing.T) {
	pool, owner, first, tap := crowded(t, func() error { return syscall.EIO })
	tap.Store(true)
	owner.Expect(first)
	pool.Drain()
	tap.Store(false)

	other := pool.Open(offload.Need{})
	pin(t, other, other.NewPage(unit), offload.Write).Release()
	_, err := owner.Pin(first, offload.Read)
	require.ErrorIs(t, err, syscall.EIO)
	pin(t, owner, first, offload.Read).Release()
}

func TestAccountClosesWhileTheDiskIsStalled(t *testing.T) {
	stalled, resume := make(chan bool, 16), make(chan bool)
	pool, owner, first, tap := crowded(t, func() error {
		stalled <- true
		<-resume
		return nil
	})
	tap.Store(true)
	owner.Expect(first)
	<-stalled
	owner.Close()
	close(resume)
	pool.Drain()
	assert.Zero(t, pool.Stats().Host.Held+pool.Stats().Disk.Held)
}
