package swap

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// faulty damages the calls of a disk.
type faulty struct {
	Disk
	write func(block []byte, offset int64) (int, error)
}

func (f faulty) WriteAt(block []byte, offset int64) (int, error) { return f.write(block, offset) }

func TestNoFaultGivesWrongBytes(t *testing.T) {
	const size = 2 * hostmem.Align
	block := hostmem.Allocator{}.Allocate(size)
	defer hostmem.Allocator{}.Free(block)
	dir := t.TempDir()
	f, err := Create(dir)
	require.NoError(t, err)
	sound := f.Disk
	slot, err := f.Reserve(size)
	require.NoError(t, err)

	sevens := bytes.Repeat([]byte{7}, size)
	for want, result := range map[string]error{"short write": io.ErrShortWrite, "is corrupt": nil} {
		f.Disk = faulty{sound, func(block []byte, offset int64) (int, error) {
			n, err := sound.WriteAt(block[:size/2], offset)
			return n, errors.Join(err, result)
		}}
		copy(block, sevens)
		err := errors.Join(f.Write(slot, block), f.Read(slot, block))
		require.ErrorContains(t, err, want)
		require.ErrorAs(t, err, new(*Error))
		require.ErrorContains(t, err, sound.Name())
	}

	f.Disk = sound
	copy(block, sevens)
	require.NoError(t, f.Write(slot, block))
	clear(block)
	require.NoError(t, f.Read(slot, block))
	assert.Equal(t, sevens, block)

	f.Release(slot)
	require.NoError(t, f.SetAside(3*size))
	assert.EqualValues(t, 4*size, f.size, "a free slot may be of no use for what is set aside")
	again, err := f.Reserve(size)
	require.NoError(t, err)
	assert.Same(t, slot, again)

	require.NoError(t, f.Close())
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestALogIsReplayedUntilTheBlockIsWrittenAgain(t *testing.T) {
	const size = 8 * recordSize
	block, read := hostmem.Allocator{}.Allocate(size), hostmem.Allocator{}.Allocate(size)
	defer hostmem.Allocator{}.Free(block)
	defer hostmem.Allocator{}.Free(read)
	f, err := Create(t.TempDir())
	require.NoError(t, err)
	defer f.Close()
	slot, err := f.Reserve(size)
	require.NoError(t, err)
	require.NoError(t, f.Write(slot, block))

	random, logged := rand.New(rand.NewPCG(1, 2)), 0
	for round := range 30 {
		runs := make([]Run, random.IntN(5))
		for i := range runs {
			n := []int{1, 4080, recordSize - runHeader, recordSize + 5}[random.IntN(4)]
			runs[i] = Run{random.IntN(size - n), n}
			copy(block[runs[i].Offset:], bytes.Repeat([]byte{byte(5*round + i)}, n))
		}
		if _, ok := f.LogRoom(slot, runs); ok {
			require.NoError(t, f.Log(slot, block, runs))
			logged++
		} else {
			require.NoError(t, f.Write(slot, block))
		}
		require.LessOrEqual(t, slot.Logged(), LogSize(size))
		require.NoError(t, f.Read(slot, read))
		require.True(t, bytes.Equal(block, read), "round %d", round)
	}
	assert.InDelta(t, 20, logged, 8)

	require.NoError(t, errors.Join(f.Write(slot, block), f.Log(slot, block, []Run{{0, 1}})))
	_, err = f.Disk.WriteAt(make([]byte, recordSize)[:hostmem.Align], slot.log.offset)
	assert.ErrorContains(t, errors.Join(err, f.Read(slot, read)), "is corrupt")
}
