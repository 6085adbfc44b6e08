package offload_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/offload"
)

func newPages(account *offload.Account, count int) []*offload.Page {
	pages := make([]*offload.Page, count)
	for i := range pages {
		pages[i] = account.NewPage(unit)
	}
	return pages
}

// oneSlot returns an account whose guarantee is the whole of a device, so that no new anchor can be kept there.
func oneSlot(t *testing.T, budget offload.Budget) (*offload.Pool, *offload.Account) {
	budget.Device = unit
	pool := newPool(t, budget)
	return pool, pool.Open(offload.Need{Pinned: unit, Largest: unit})
}

func TestPinOnHostBringsOtherPagesToTheAnchors(t *testing.T) {
	devicetest.Accelerators(t, func(t *testing.T, on device.Device) {
		pool, account := oneSlot(t, offload.Budget{On: on})
		anchors, other := newPages(account, 2), account.NewPage(1)
		held := pin(t, account, other, offload.Write)
		require.NoError(t, device.Copy(held.Buffer(), device.Bytes([]byte{7})))
		held.Release()

		pins, err := account.PinOnHost(offload.Write, anchors, other)
		require.NoError(t, err)
		require.Len(t, pins, 3)
		contents, ok := pins[2].Buffer().HostBytes()
		require.True(t, ok)
		assert.Equal(t, []byte{7}, contents)
		_, err = account.Pin(other, offload.Read)
		assert.ErrorContains(t, err, "pinned in host memory")

		account.Close()
		assert.Equal(t, []byte{7}, contents, "a pin outlives its account")
		for _, pin := range pins {
			pin.Release()
		}
		assert.Equal(t, offload.TierStats{Peak: unit, Out: unit}, pool.Stats().Device)
		assert.Zero(t, pool.Stats().Host.Held)
	})
}

func TestPinOnHostDeclines(t *testing.T) {
	declines := func(why string, account *offload.Account, anchors []*offload.Page, others ...*offload.Page) {
		pins, err := account.PinOnHost(offload.Write, anchors, others...)
		require.NoError(t, err, why)
		require.Nil(t, pins, why)
	}
	for why, on := range map[string]device.Device{"the CPU computes": device.CPU(), "the device has room": devicetest.Opaque(t)} {
		account := newPool(t, offload.Budget{On: on}).Open(offload.Need{})
		declines(why, account, newPages(account, 1))
	}

	_, account := oneSlot(t, offload.Budget{On: devicetest.Opaque(t), Host: 3 * unit})
	pages := newPages(account, 5)
	declines("the host could pass nothing on", account, pages[:3])
	held := pin(t, account, pages[0], offload.Write)
	declines("a page is pinned on the device", account, pages[1:2], pages[0])
	held.Release()

	for _, page := range pages[1:3] {
		pin(t, account, page, offload.Write).Release()
	}
	declines("the host fills up halfway, and there is no disk", account, pages[3:])
	for _, page := range pages[1:] {
		page.Free()
	}
	pin(t, account, pages[0], offload.Read).Release()

	_, err := account.PinOnHost(offload.Read, pages[1:2])
	assert.ErrorContains(t, err, "closed")
}

func TestDiscardingAPinSparesThoseOfOthers(t *testing.T) {
	pool, account := oneSlot(t, offload.Budget{On: devicetest.Opaque(t)})
	pages := newPages(account, 2)
	first, second := pin(t, account, pages[0], offload.Write), pin(t, account, pages[0], offload.Write)
	first.Discard()
	second.Release()
	pin(t, account, pages[1], offload.Write).Discard()
	pin(t, account, pages[0], offload.Read).Release()
	assert.EqualValues(t, unit, pool.Stats().Device.Out, "only the first page had contents to keep")
	assert.EqualValues(t, unit, pool.Stats().Device.In)
}

func TestAnUnchangedPageLeavesAnAcceleratorWithNoCopy(t *testing.T) {
	devicetest.Accelerators(t, func(t *testing.T, on device.Device) {
		pool, account := oneSlot(t, offload.Budget{On: on, Host: 3 * unit})
		pages := newPages(account, 3)
		write := func(i int, value byte) {
			held := pin(t, account, pages[i], offload.Write)
			defer held.Release()
			require.NoError(t, device.Copy(held.Buffer().Slice(0, 1), device.Bytes([]byte{value})))
		}
		read := func(want ...byte) {
			for i, value := range want {
				held, got := pin(t, account, pages[i], offload.Read), []byte{0}
				require.NoError(t, device.Copy(device.Bytes(got), held.Buffer().Slice(0, 1)))
				assert.Equal(t, value, got[0])
				held.Release()
			}
		}
		write(0, 1)
		write(1, 2)
		read(1, 2)
		read(1, 2)
		assert.EqualValues(t, 2*unit, pool.Stats().Device.Out, "each page came down once")

		write(1, 3)
		write(2, 4)
		read(1, 3, 4)
		assert.EqualValues(t, 4*unit, pool.Stats().Device.Out, "and again only if it had changed")
		assert.EqualValues(t, 3*unit, pool.Stats().Host.Peak)
	})
}
