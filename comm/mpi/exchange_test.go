//go:build unix && (amd64 || arm64)

package mpi

import (
	"math"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
)

func TestPiecesFitInThirtyTwoBits(t *testing.T) {
	memory, err := syscall.Mmap(-1, 0, 1<<32+5, syscall.PROT_READ, syscall.MAP_ANON|syscall.MAP_PRIVATE) // never touched
	require.NoError(t, err)
	defer func() { require.NoError(t, syscall.Munmap(memory)) }()
	for _, ranks := range []int{2, 3, 1000} {
		x, taken := exchange{session: &session{World: &World{size: ranks}}}, 0
		for rest := device.Bytes(memory); rest.Size() > 0; {
			piece, _ := x.cut(&rest).HostBytes()
			require.True(t, len(piece) <= math.MaxInt32 && &piece[0] == &memory[taken], "at byte %d", taken)
			taken += len(piece)
		}
		require.Equal(t, len(memory), taken) //nolint:testifylint // Len would print the memory
	}
}
