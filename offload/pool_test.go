package offload_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/offload"
)

const unit = 4096

func ExamplePool() {
	pool, err := offload.NewPool(offload.Budget{Host: 1 << 20, Dir: os.TempDir()})
	if err != nil {
		panic(err)
	}
	account := pool.Open(offload.Need{})
	for range 3 {
		pin, err := account.Pin(account.NewPage(512<<10), offload.Write)
		if err != nil {
			panic(err)
		}
		pin.Release()
	}
	stats := pool.Stats()
	fmt.Println("most KiB in memory:", stats.Host.Peak>>10, "disk used:", stats.Disk.In > 0, "closing:", pool.Close())
	// Output: most KiB in memory: 1024 disk used: true closing: <nil>
}

func newPool(t *testing.T, budget offload.Budget) *offload.Pool {
	if budget.On == device.CPU() {
		budget.On = devicetest.CPU(t)
	}
	pool, err := offload.NewPool(budget)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	return pool
}

func pin(t *testing.T, account *offload.Account, page *offload.Page, access offload.Access) *offload.Pin {
	pin, err := account.Pin(page, access)
	require.NoError(t, err)
	return pin
}

func TestPagesKeepTheirContentsWithinTheBudget(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		budget := offload.Budget{On: on, Host: 9 * unit, Dir: t.TempDir()}
		if on != on.Host() {
			budget.Device = 6 * unit
		}
		pool := newPool(t, budget)
		account := pool.Open(offload.Need{})
		random := rand.New(rand.NewPCG(5, 6))
		pages, contents := make([]*offload.Page, 20), make([][]byte, 20)
		for round := range 600 {
			i := random.IntN(len(pages))
			if pages[i] != nil && random.IntN(10) == 0 {
				pages[i].Free()
				pages[i] = nil
			}
			if pages[i] == nil {
				pages[i], contents[i] = account.NewPage(1+random.IntN(3*unit)), nil
			}
			access := offload.Access(random.IntN(2))
			held := pin(t, account, pages[i], access)
			got := make([]byte, held.Buffer().Len())
			require.NoError(t, device.Copy(device.Bytes(got), held.Buffer()))
			require.True(t, contents[i] == nil || bytes.Equal(contents[i], got))
			if access == offload.Write {
				contents[i] = bytes.Repeat([]byte{byte(round)}, len(got))
				require.NoError(t, device.Copy(held.Buffer(), device.Bytes(contents[i])))
			}
			held.Release()
		}
		stats := pool.Stats()
		assert.Equal(t, budget.Host, stats.Host.Peak)
		assert.Equal(t, budget.Device, stats.Device.Peak)
		assert.Positive(t, stats.Disk.Out)
		assert.Equal(t, stats.Device.In+stats.Host.In+stats.Disk.In, stats.Device.Out+stats.Host.Out+stats.Disk.Out)
	})
}

func TestGuaranteeIsKeptFromOtherAccounts(t *testing.T) {
	pool := newPool(t, offload.Budget{Host: 4 * unit, Dir: t.TempDir()})
	careful, greedy := pool.Open(offload.Need{Pinned: 3 * unit}), pool.Open(offload.Need{})
	require.NoError(t, pool.Check())
	defer pin(t, greedy, greedy.NewPage(unit), offload.Write).Release()
	_, err := greedy.Pin(greedy.NewPage(1), offload.Write)
	require.ErrorIs(t, err, offload.ErrNoRoom)

	late := pool.Open(offload.Need{Pinned: unit})
	require.EqualError(t, pool.Check(),
		"a host memory budget of 16384 bytes (16 KiB) is too small: the least that would do is 20480 bytes (20 KiB)")
	_, err = late.Pin(late.NewPage(unit), offload.Write)
	require.ErrorIs(t, err, offload.ErrNoRoom, "a need that cannot be met is no guarantee")
	pin(t, careful, careful.NewPage(3*unit), offload.Write).Release()
	late.Close()
	careful.Close()
	pin(t, greedy, greedy.NewPage(3*unit), offload.Write).Release()
}

func TestWithNoDiskStoredPagesCountToo(t *testing.T) {
	pool := newPool(t, offload.Budget{Host: 4 * unit})
	careful, greedy := pool.Open(offload.Need{Pinned: unit, Total: 3 * unit}), pool.Open(offload.Need{})
	kept := greedy.NewPage(unit)
	pin(t, greedy, kept, offload.Write).Release()
	_, err := greedy.Pin(greedy.NewPage(unit), offload.Write)
	require.ErrorIs(t, err, offload.ErrNoRoom)
	pin(t, greedy, kept, offload.Read).Release()
	for range 3 {
		pin(t, careful, careful.NewPage(unit), offload.Write).Release()
	}
	kept.Discard()
	pin(t, greedy, greedy.NewPage(unit), offload.Write).Release()
}

func TestMemoryHeldStaysNearWhatIsUsed(t *testing.T) {
	pool := newPool(t, offload.Budget{})
	account := pool.Open(offload.Need{})
	use := func(length int) {
		page := account.NewPage(length)
		pin(t, account, page, offload.Write).Release()
		page.Free()
	}
	for range 100 {
		use(1<<20 + 1)
	}
	assert.EqualValues(t, 1<<20+unit, pool.Stats().Host.Peak)
	for i := range 200 {
		use(1<<20 + i*unit)
	}
	assert.Less(t, pool.Stats().Host.Peak, int64(20<<20))

	const kept = 1 << 30 // never touched
	pin(t, account, account.NewPage(kept), offload.Write).Release()
	for i := range 20 {
		use(8<<20 + i*unit)
	}
	assert.Less(t, pool.Stats().Host.Peak, int64(kept+25<<20), "the slack does not grow with the pool, or no plan would hold")
}

func TestPinOutlivesItsPool(t *testing.T) {
	pool := newPool(t, offload.Budget{})
	account := pool.Open(offload.Need{})
	page := account.NewPage(4)
	held := pin(t, account, page, offload.Write)
	require.NoError(t, pool.Close())
	require.NoError(t, held.Buffer().As(device.Float32).WriteFloats([]float32{1}))
	_, err := account.Pin(page, offload.Read)
	require.ErrorContains(t, err, "closed")
	held.Release()
	assert.Zero(t, pool.Stats().Host.Held)
}

func TestBadBudgets(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for want, budget := range map[string]offload.Budget{
		"Host is -1":                {Host: -1},
		"0 when On is the CPU":      {Device: 1},
		"cannot offload to " + file: {Host: 1, Dir: file},
	} {
		_, err := offload.NewPool(budget)
		assert.ErrorContains(t, err, want)
	}
}
