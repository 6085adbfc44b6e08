package rendezvous_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAllGatherCarriesMessagesOfAnyLength(t *testing.T) {
	message := func(rank, length int) []byte {
		data := make([]byte, length)
		_, _ = rand.NewChaCha8([32]byte{byte(rank)}).Read(data)
		return data
	}
	// The first exchange has room for 248 bytes of each.
	cases := [][]int{{0, 0, 0}, {1, 247, 248}, {249, 0, 248}, {3, 256, 100_000}, {5000, 257, 249}}
	onRanks(t, 3, func(p peer) {
		p.Lock()
		defer p.Unlock()
		for _, lengths := range cases {
			before := p.Sent()
			messages, err := p.AllGather(p.ctx, message(p.Rank(), lengths[p.Rank()]))
			assert.NoError(t, err)
			assert.Len(t, messages, p.Size())
			for rank, got := range messages {
				assert.True(t, slices.Equal(message(rank, lengths[rank]), got), "from rank %d of %v", rank, lengths)
			}
			assert.EqualValues(t, 2*max(256, 8+lengths[p.Rank()]), p.Sent()-before, "a rank's message travels once")
		}
	})
}

func TestAgreeChoosesTheErrorOfTheLowestRank(t *testing.T) {
	own := []error{nil, errors.New("no room"), errors.New("no disk"), errors.New("no room")}
	onRanks(t, len(own), func(p peer) {
		p.Lock()
		defer p.Unlock()
		err := p.Agree(p.ctx, own[p.Rank()])
		assertFailedOn(t, err, 1, "no room")
		// A rank with the same fault gets its own error back, and not just the text.
		assert.Equal(t, p.is(1, 3), errors.Is(err, own[p.Rank()]))
		assert.NoError(t, p.Agree(p.ctx, nil))
	})
}
