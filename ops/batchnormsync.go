package ops

import (
	"fmt"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// The steps at which the ranks of a batch norm meet.
const statsStep, sumsStep = "the statistics", "the input's gradient"

// A share is what one rank knows of its own batch.
type share struct {
	count  int // of the values in each channel
	values []float32
}

// shares returns what every rank has in a float32 buffer.
func (b batchNorm) shares(step string, buffer device.Buffer) ([]share, error) {
	own := make([]float32, buffer.Len())
	if err := buffer.ReadFloats(own); err != nil {
		return nil, err
	}
	var mine wire.Writer
	mine.Int(b.shape.Channels, b.shape.PerChannel())
	mine.Bytes(bytesOf(own))
	messages, err := b.ranks.meet(step, mine, nil)
	if err != nil {
		return nil, err
	}
	shares := make([]share, len(messages))
	for rank, r := range messages {
		if channels := r.Int(); channels != b.shape.Channels {
			return nil, fmt.Errorf("rank %d has %d channels, but rank %d has %d", b.ranks.Rank(), b.shape.Channels, rank, channels)
		}
		shares[rank] = share{r.Int(), make([]float32, len(own))}
		copy(bytesOf(shares[rank].values), r.Bytes())
	}
	return shares, nil
}

func bytesOf(values []float32) []byte {
	data, _ := device.Floats(values).HostBytes()
	return data
}

// joinStats replaces the statistics of this rank's values with those of all ranks', and returns their number in each
// channel. Squares are taken about the joint mean, since about zero they would lose the variance to a large one.
func (b batchNorm) joinStats(buffer device.Buffer) (count int, err error) {
	if b.ranks.Member == nil {
		return b.shape.PerChannel(), nil
	}
	shares, err := b.shares(statsStep, buffer)
	if err != nil {
		return 0, err
	}
	for _, s := range shares {
		count += s.count
	}
	stats, n, total := make([]float32, buffer.Len()), b.shape.Channels, float64(max(count, 1))
	for mean := range n {
		residue, variance := n+mean, 2*n+mean
		meanOf := func(s share) float64 { return float64(s.values[mean]) + float64(s.values[residue]) }
		var joint, squares float64
		for _, s := range shares {
			joint += float64(s.count) * meanOf(s)
		}
		joint /= total
		for _, s := range shares {
			squares += float64(s.count) * (float64(s.values[variance]) + (meanOf(s)-joint)*(meanOf(s)-joint))
		}
		stats[mean], stats[residue], stats[variance] = float32(joint), float32(joint-float64(float32(joint))), float32(squares/total)
	}
	return count, buffer.WriteFloats(stats)
}

// joinSums replaces each of a buffer's values with its sum over the ranks.
func (b batchNorm) joinSums(buffer device.Buffer) error {
	if b.ranks.Member == nil {
		return nil
	}
	shares, err := b.shares(sumsStep, buffer)
	if err != nil {
		return err
	}
	sums := make([]float32, buffer.Len())
	for i := range sums {
		var sum float64
		for _, s := range shares {
			sum += float64(s.values[i])
		}
		sums[i] = float32(sum)
	}
	return buffer.WriteFloats(sums)
}
