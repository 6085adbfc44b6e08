package update

import (
	"context"
	"math"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// A Total describes the sum of all that the ranks have added. It is the same on every rank.
type Total struct {
	clip.Tally
	Present engine.TensorSet // those that have a gradient
	// FirstNonFinite is the first tensor with an infinity or a NaN; the number of tensors if none has.
	FirstNonFinite int
}

// TotalLedgers combines the ledgers of all chunks on all ranks, which must call it together.
func TotalLedgers(ctx context.Context, peers *engine.Peers, shards *engine.Shards) (Total, error) {
	mine, failure := totalOfRank(shards)
	var w wire.Writer
	WriteTally(&w, &mine.Tally)
	w.Int(mine.FirstNonFinite)
	w.Bytes(mine.Present)
	messages, err := peers.Share(ctx, w, failure)
	if err != nil {
		return Total{}, peers.Life.BreakIf(err)
	}
	total := Total{FirstNonFinite: len(shards.Tensors)}
	for _, r := range messages {
		total.Merge(ReadTally(&r))
		total.FirstNonFinite = min(total.FirstNonFinite, r.Int())
		total.Present.Merge(r.Bytes())
	}
	return total, nil
}

// WriteTally adds a tally to a message.
func WriteTally(w *wire.Writer, tally *clip.Tally) {
	for _, limb := range tally.Squares {
		w.Uint(limb)
	}
	w.Uint(uint64(math.Float32bits(tally.Max)))
	w.Bool(tally.NonFinite)
}

// ReadTally undoes WriteTally.
func ReadTally(r *wire.Reader) *clip.Tally {
	var tally clip.Tally
	for i := range tally.Squares {
		tally.Squares[i] = r.Uint()
	}
	tally.Max, tally.NonFinite = math.Float32frombits(uint32(r.Uint())), r.Bool()
	return &tally
}

func totalOfRank(shards *engine.Shards) (Total, error) {
	total := Total{FirstNonFinite: len(shards.Tensors)}
	for _, c := range shards.Chunks {
		if err := c.MeasureEdits(); err != nil {
			return total, err
		}
	}
	if err := shards.On.Wait(); err != nil { // The device writes the tallies.
		return total, err
	}
	for _, c := range shards.Chunks {
		total.Merge(new(c.Ledger.Total()))
		for f, finite := range c.Gradients {
			if total.Present.Add(f.Tensor); !finite {
				total.FirstNonFinite = min(total.FirstNonFinite, f.Tensor)
			}
		}
	}
	return total, nil
}
