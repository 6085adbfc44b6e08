package nn

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/zero"
)

// PartialFC is a margin-softmax head for very many classes. Each rank owns some classes' centres, which are never
// gathered and may lie on disk, and a pass takes only a sample of them. Its Specs go to [zero.New] after the backbone's.
//
// The centres are a [zero.Sparse] parameter. So a step changes only those that were sampled: unlike in a dense update,
// neither weight decay nor momentum moves the others. They are leased 1024 at a time, so add that much to the
// engine's least budget.
type PartialFC struct {
	// Name is the head's. The centres are Name.weight [Classes, Width].
	Name           string
	Classes, Width int
	// Margin chooses among ArcFace, CosFace and their mixtures.
	Margin ops.Margin
	// Rate is the share of its classes that each rank takes in a pass, rounded down. The classes of all ranks' samples
	// are always taken, even beyond it, and the rest are drawn evenly from the others. Zero means 1.
	Rate float64
	// Seed is that of the sampling.
	Seed uint64
}

// Specs returns the centres, which start normally distributed with a standard deviation of 0.01.
func (h PartialFC) Specs(seed uint64) []zero.Spec {
	centres := Normal(h.weight(), seed, 0.01, h.Classes, h.Width)
	centres.Kind = zero.Sparse
	return []zero.Spec{centres}
}

func (h PartialFC) weight() string { return h.Name + ".weight" }

// Loss returns the loss of each of this rank's embeddings [samples, Width], with centres from the model's engine.
// It is collective, and so is backward: see [ops.Tensor.MarginCrossEntropy]. Follow it with Mean if all ranks have
// equally many samples, and otherwise with Sum and [BackwardOptions].Count.
//
// Give each pass a draw of its own, such as its number in the run. The sampled classes depend on nothing but that,
// the head, the labels and the number of ranks. In [Evaluation] mode every class is taken.
func (h PartialFC) Loss(m *Model, embeddings *ops.Tensor, labels []int32, draw uint64) *ops.Tensor {
	tape, param, rate := embeddings.Tape(), m.engine.Param(h.weight()), cmp.Or(h.Rate, 1)
	if err := h.check(param, labels); err != nil {
		tape.Fail(fmt.Errorf("head %q: %w", h.Name, err)) // the operator tells the other ranks
	}
	if m.Mode() == Evaluation {
		rate = 1
	}
	return embeddings.MarginCrossEntropy(m.engine.Group(), labels, func(labels []int32) (classes []int, tiles []*ops.Tensor) {
		lo, hi := param.Owned()
		draws := random.New(h.Seed, h.Name+" negatives").Split(draw).Split(uint64(lo))
		classes = sampleClasses(lo, hi, int(rate*float64(hi-lo)), labels, draws)
		for first := 0; first < max(len(classes), 1); first += TileRows { // a rank with no classes gives an empty tile
			tiles = append(tiles, m.Pick(tape, h.weight(), classes[first:min(first+TileRows, len(classes))]))
		}
		return classes, tiles
	}, h.Margin)
}

func (h PartialFC) check(param *zero.Param, labels []int32) error {
	switch shape := []int{h.Classes, h.Width}; {
	case param.Err() != nil:
		return fmt.Errorf("%w: give the head's Specs to zero.New", param.Err())
	case !slices.Equal(param.Shape(), shape):
		return fmt.Errorf("parameter %q has shape %v in the engine and %v in the head", param.Name(), param.Shape(), shape)
	case !(h.Rate >= 0 && h.Rate <= 1):
		return fmt.Errorf("its Rate is %v, but must be from 0 to 1", h.Rate)
	}
	for i, label := range labels {
		if label < 0 || int(label) >= h.Classes {
			return fmt.Errorf("sample %d has label %d, but the classes are 0 to %d", i, label, h.Classes-1)
		}
	}
	return nil
}

// sampleClasses returns, in ascending order, the classes from lo up to hi that are among the labels, and as many others
// as it takes to have a number in all. Those are the first of a shuffle, which is never made in full.
func sampleClasses(lo, hi, number int, labels []int32, draws random.Stream) []int {
	classes, positive := make([]int, 0, number), map[int]bool{}
	for _, label := range labels {
		if class := int(label); lo <= class && class < hi && !positive[class] {
			classes, positive[class] = append(classes, class), true
		}
	}
	for i := 0; len(classes) < number; i++ {
		if class := lo + draws.Permute(i, hi-lo); !positive[class] {
			classes = append(classes, class)
		}
	}
	slices.Sort(classes)
	return classes
}
