package main

import (
	"math/rand/v2"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/compute/gobackend"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/layers/activation"
	"github.com/gomlx/gomlx/ml/layers/norm"
	ml "github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/gomlx/gomlx/ml/train/optimizer"
)

const (
	text = "Each rank keeps one shard of the state, and what does not fit in memory waits on the disk. " +
		"The model knows nothing of this: it takes a batch, makes a guess, and says how wrong it was."
	alphabet, window, batchSize = 128, 8, 24
)

var backend = gobackend.GetBackend()

// predict guesses the character that follows each window of text.
func predict(model *ml.Scope, inputs []*graph.Node) []*graph.Node {
	x := layers.Embedding(model.In("characters"), inputs[0], dtypes.Float32, alphabet, 16)
	x = layers.NewDense(model.In("hidden"), graph.Reshape(x, -1, window*16), 128).WithBias(true).Done()
	x = activation.Gelu(norm.LayerNorm(model.In("norm"), x, -1).Done())
	return []*graph.Node{layers.NewDense(model.In("head"), x, alphabet).WithBias(true).Done()}
}

// newModel makes the variables, with the same values each time, by running the model once.
func newModel() (*ml.Store, error) {
	model := ml.NewStore()
	model.SetParam(ml.ParamInitialSeed, int64(1))
	_, err := ml.CallOnceN(backend, model, predict, batch(0, 0, 1).Inputs[0])
	return model, err
}

func newTrainer(model *ml.Store, rule optimizer.Interface) *train.Trainer {
	return train.NewTrainer(backend, model, predict, loss.SparseCategoricalCrossEntropyLogits, rule, nil, nil)
}

// batch returns a rank's share of a step's samples. The number of ranks must divide batchSize.
func batch(step, rank, ranks int) train.Batch {
	starts := rand.New(rand.NewPCG(1, uint64(step))).Perm(len(text) - window)
	share := batchSize / ranks
	var windows, next [][]int32
	for _, start := range starts[rank*share:][:share] {
		sample := []int32(text[start:][:window+1])
		windows, next = append(windows, sample[:window]), append(next, sample[window:])
	}
	return train.Batch{Inputs: []*tensors.Tensor{tensors.FromValue(windows)}, Labels: []*tensors.Tensor{tensors.FromValue(next)}}
}
