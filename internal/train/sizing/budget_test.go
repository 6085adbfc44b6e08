package sizing

import (
	"math/rand/v2"
	"testing"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"
)

func TestARoundedSizeIsEnoughAsItIsPrinted(t *testing.T) {
	draws := rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		least := 1 + draws.Int64N(1<<(1+draws.IntN(44)))
		read, err := humanize.ParseBytes(humanize.IBytes(uint64(RoundUp(least))))
		require.NoError(t, err)
		require.GreaterOrEqual(t, int64(read), least)
		require.InEpsilon(t, least, read, 0.1)
	}
}
