package dryrun_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/dryrun"
)

func TestTerabytesAreOnlyAddresses(t *testing.T) {
	for range 10 { // more than the address space, unless release gives it back
		on, release := dryrun.New()
		huge, err := on.Alloc(device.Float32, 4<<40)
		require.NoError(t, err)
		compute.Launch(on, compute.Fill{Dst: huge, Value: 1})
		values, last := []float32{1, 2}, huge.Slice(huge.Len()-2, huge.Len())
		require.NoError(t, last.WriteFloats(values))
		require.NoError(t, last.ReadFloats(values))
		assert.Equal(t, []float32{0, 0}, values)
		on.Free(huge)
		release()
	}
}

func TestAllocationsAreDistinctUntilAddressesRunOut(t *testing.T) {
	on, release := dryrun.New()
	defer release()
	seen := map[any]bool{}
	for range 100_000 {
		b, err := on.Alloc(device.Byte, 4<<20)
		require.NoError(t, err)
		seen[b.UnsafePointer()] = true
	}
	assert.Len(t, seen, 100_000)
	_, err := on.Alloc(device.Byte, 1<<60)
	assert.ErrorContains(t, err, "dry run is out of memory")
}
