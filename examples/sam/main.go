// Sam trains a small transformer of its own with sharpness-aware minimisation (Foret et al., 2021), keeps a moving
// average of the weights, and saves that as safetensors.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/pretrained"
	"github.com/zeroshard/zeroshard/zero"
)

const (
	symbols, seq, width = 12, 9, 16 // Symbol 0 is padding.
	batchSize, radius   = 16, 0.05
)

var network = nn.Sequential(
	nn.Embedding("embedding", symbols, width),
	nn.Residual(nn.LayerNorm("norm1", width, 1e-5), nn.Attention("attention", width, 2, nn.AttentionOptions{})),
	nn.Recompute(nn.Residual(
		nn.RMSNorm("norm2", width, 1e-5),
		nn.Linear("up", width, 4*width, nn.LinearOptions{}), nn.GELU(), nn.Linear("down", 4*width, width, nn.LinearOptions{}),
	)),
	nn.Layer{Forward: meanOfTokens},
	nn.Linear("head", width, 2, nn.LinearOptions{}),
)

// meanOfTokens takes x [batch, seq, width] to [batch, width], and leaves the padding out.
func meanOfTokens(m *nn.Model, x *ops.Tensor) *ops.Tensor {
	weights := make([]float32, x.Len()/width)
	for i, padding := range m.Padding() {
		if !padding {
			weights[i] = 1
		}
	}
	mask := x.Tape().Tensor(device.Floats(weights), len(weights)/seq, seq, 1)
	return x.Mul(mask).SumAlong(1).Div(mask.SumAlong(1))
}

type batch struct{ Tokens, Labels []int32 }

// A job is what the ranks share.
type job struct {
	specs   []zero.Spec
	config  zero.Config
	batches []batch
	out     string
	report  func(step int, loss float64)
}

var config = zero.Config{Rule: optim.SGD{LR: 0.1, Momentum: 0.9}, Clip: clip.ByNorm(1), Average: 0.9}

func main() {
	out := flag.String("out", "runs/sam.safetensors", "the file for the averaged weights")
	flag.Parse()
	j := job{network.Specs(1), config, draw(201), *out, func(step int, loss float64) {
		if step%50 == 0 {
			fmt.Printf("step %3d: loss %.2f\n", step, loss)
		}
	}}
	if err := comm.Run(context.Background(), 2, j.train); err != nil {
		log.Fatal(err)
	}
}

func (j job) train(ctx context.Context, group comm.Group) error {
	engine, err := zero.New(ctx, group, j.specs, j.config)
	if err != nil {
		return err
	}
	defer engine.Abort()
	model, err := nn.Bind(engine, network)
	if err != nil {
		return err
	}
	for step, b := range j.batches {
		share := len(b.Labels) / group.Size()
		b = batch{b.Tokens[group.Rank()*share*seq:][:share*seq], b.Labels[group.Rank()*share:][:share]}

		// The first gradient only says where to take the second, which the step then applies to the weights as they were.
		loss, err := pass(ctx, model, b)
		if err := cmp.Or(err, engine.Perturb(ctx, zero.Perturbation{Radius: radius})); err != nil {
			return err
		}
		engine.ZeroGrad()
		_, err = pass(ctx, model, b)
		if err := cmp.Or(err, engine.Restore(ctx)); err != nil {
			return err
		}
		mean := []float64{loss / float64(group.Size())}
		_, err = engine.Step(ctx)
		if err := cmp.Or(err, group.Sum(ctx, mean)); err != nil {
			return err
		}
		if group.Rank() == 0 {
			j.report(step, mean[0])
		}
	}
	if err := engine.UseAverage(ctx); err != nil {
		return err
	}
	return cmp.Or(pretrained.SaveWeights(ctx, engine, j.out, j.specs), engine.Close(ctx))
}

func pass(ctx context.Context, model *nn.Model, b batch) (float64, error) {
	tape := ops.NewTape(ctx, ops.Options{Device: model.Engine().Device()})
	defer tape.Close()
	padding := make([]bool, len(b.Tokens))
	for i, token := range b.Tokens {
		padding[i] = token == 0
	}
	tokens := tape.Tensor(device.Ints(b.Tokens), len(b.Labels), seq)
	loss := model.Padded(padding).Forward(tokens).CrossEntropy(b.Labels).Mean()
	if _, err := model.Backward(loss, nn.BackwardOptions{}); err != nil {
		return 0, err
	}
	return loss.Item()
}

// draw makes sequences of odd lengths, whose label says whether most of their symbols are odd.
func draw(steps int) []batch {
	random, batches := rand.New(rand.NewPCG(1, 2)), make([]batch, steps)
	for i := range steps * batchSize {
		b, tokens := &batches[i/batchSize], make([]int32, seq)
		length, odd := 1+2*random.Int32N(seq/2+1), int32(0)
		for j := range length {
			tokens[j] = 1 + random.Int32N(symbols-1)
			odd += tokens[j] % 2
		}
		b.Tokens, b.Labels = append(b.Tokens, tokens...), append(b.Labels, min(2*odd/length, 1))
	}
	return batches
}
