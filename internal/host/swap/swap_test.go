package swap

import (
	"bytes"
	"errors"
	"io"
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
