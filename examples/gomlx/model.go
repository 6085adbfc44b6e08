package main

import (
	"math/rand/v2"

	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	ml "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/layers"
	"github.com/gomlx/gomlx/pkg/ml/layers/activations"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"
)

const (
	text = "Each rank keeps one shard of the state, and what does not fit in memory waits on the disk. " +
		"The model knows nothing of this: it takes a batch, makes a guess, and says how wrong it was."
	alphabet, window, batchSize = 128, 8, 24
)

var backend = simplego.GetBackend()

// predict guesses the character that follows each window of text.
func predict(model *ml.Context, _ any, inputs []*graph.Node) []*graph.Node {
	x := layers.Embedding(model.In("characters"), inputs[0], dtypes.Float32, alphabet, 16)
	x = layers.DenseWithBias(model.In("hidden"), graph.Reshape(x, -1, window*16), 128)
	x = activations.Gelu(layers.LayerNormalization(model.In("norm"), x, -1).Done())
	return []*graph.Node{layers.DenseWithBias(model.In("head"), x, alphabet)}
}

// newModel makes the variables, with the same values each time, by running the model once.
func newModel() (*ml.Context, error) {
	model := ml.New()
	model.SetParam(ml.ParamInitialSeed, int64(1))
	inputs, _ := batch(0, 0, 1)
	_, err := ml.ExecOnceN(backend, model, func(model *ml.Context, inputs []*graph.Node) []*graph.Node {
		return predict(model, nil, inputs)
	}, inputs[0])
	return model, err
}

func newTrainer(model *ml.Context, optimizer optimizers.Interface) *train.Trainer {
	return train.NewTrainer(backend, model.Reuse(), predict, losses.SparseCategoricalCrossEntropyLogits, optimizer, nil, nil)
}

// batch returns a rank's share of a step's samples. The number of ranks must divide batchSize.
func batch(step, rank, ranks int) (inputs, labels []*tensors.Tensor) {
	starts := rand.New(rand.NewPCG(1, uint64(step))).Perm(len(text) - window)
	share := batchSize / ranks
	var windows, next [][]int32
	for _, start := range starts[rank*share:][:share] {
		sample := []int32(text[start:][:window+1])
		windows, next = append(windows, sample[:window]), append(next, sample[window:])
	}
	return []*tensors.Tensor{tensors.FromValue(windows)}, []*tensors.Tensor{tensors.FromValue(next)}
}
