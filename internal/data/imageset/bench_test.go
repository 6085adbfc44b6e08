package imageset_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/format/picture"
	"github.com/zeroshard/zeroshard/internal/testkit/imagesettest"
)

// BenchmarkEpoch loads a set of the size of MNIST, out of order, from its scratch file.
func BenchmarkEpoch(b *testing.B) {
	const count, side, prime = 60000, 28, 7919
	set := imagesettest.Grey(b, side, side, make([]byte, count*side*side), make([]byte, count))
	var batch imageset.Batch
	indices := make([]int, 100)
	for b.Loop() {
		for first := 0; first < count; first += len(indices) {
			for i := range indices {
				indices[i] = (first + i) * prime % count
			}
			require.NoError(b, batch.Load(set, indices, picture.View{Channels: 1, Height: side, Width: side}, imageset.Augment{}))
		}
	}
}
