package nn_test

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
)

// A denseRun is PyTorch's record of a few steps on a whole class matrix.
type denseRun struct {
	Margin                       ops.Margin
	LR, Momentum, Decay, MaxNorm float64
	Before                       [][]float32
	Steps                        []struct {
		faceBatch
		Losses       []float32
		Norm         float64
		Grads, After [][]float32
	}
}

func TestPartialFCAtRateOneIsTheDenseComputation(t *testing.T) {
	data, err := os.ReadFile("../testdata/partialfc.json")
	require.NoError(t, err)
	var runs []denseRun
	require.NoError(t, json.Unmarshal(data, &runs))
	require.Len(t, runs, 3)
	for _, run := range runs {
		j, rule := newFaceJob(5, 1), optim.NewSGD(run.LR)
		rule.Momentum, rule.WeightDecay = run.Momentum, run.Decay
		j.head.Margin, j.config.Rule, j.config.Clip = run.Margin, rule, clip.ByNorm(run.MaxNorm)
		for i := range j.specs {
			j.specs[i].Init = from(run.Before[i]...)
		}
		j.everywhere(t, func(t *testing.T, j faceJob) { j.run(t, run.replay) })
	}
}

// replay averages the ranks where they have equal shares, and counts samples where they do not.
func (run denseRun) replay(r faceRank) {
	const tolerance = 2e-5
	for n, step := range run.Steps {
		losses, _ := r.losses(step.faceBatch, uint64(n))
		if len(step.Labels)%r.group.Size() == 0 {
			backward(r.T, r.model, losses.Mean(), nn.BackwardOptions{})
		} else {
			backward(r.T, r.model, losses.Sum(), nn.BackwardOptions{Count: new(losses.Len())})
		}
		lo, hi := r.mine(len(step.Labels))
		assertAlike(r.T, step.Losses[lo:hi], floats(r.T, losses), tolerance, "losses of step %d", n)
		for i, param := range r.engine.Params() {
			assertAlike(r.T, step.Grads[i], gradOf(r.T, r.engine, param.Name()), tolerance, "gradient of %s in step %d", param.Name(), n)
		}
		require.Greater(r, step.Norm, run.MaxNorm)
		assert.InEpsilon(r, step.Norm, r.step().GradNorm, tolerance)
		for i, param := range r.engine.Params() {
			assertAlike(r.T, step.After[i], r.master(param.Name()), tolerance, "%s after step %d", param.Name(), n)
		}
	}
}

func TestPartialFCSampledGradientPassesFiniteDifferences(t *testing.T) {
	j, batch := newFaceJob(12, 0.5), facesOf(1, 11, 2, 7)
	j.specs[4].Init = nn.Uniform(centresName, 0, 1).Init
	for j.ranks = 1; j.ranks <= 3; j.ranks++ {
		j.run(t, func(r faceRank) {
			r.pass(batch, 3)
			require.Len(t, r.sampled(), 6)
			for _, name := range []string{centresName, "fc2.bias"} {
				const step = 1.0 / 512
				values, grad := r.master(name), gradOf(t, r.engine, name)
				slopes := make([]float32, len(values))
				for i, v := range slices.Clone(values) {
					for _, side := range []float32{1, -1} {
						values[i] = v + side*step
						require.NoError(t, r.engine.Param(name).WriteMaster(r.ctx, values))
						losses, _ := r.losses(batch, 3)
						sum, err := losses.Sum().Item()
						require.NoError(t, err)
						losses.Tape().Close()
						total := []float64{sum}
						require.NoError(t, r.group.Sum(r.ctx, total))
						slopes[i] += side * float32(total[0]/3/(2*step))
					}
					values[i] = v
				}
				require.NoError(t, r.engine.Param(name).WriteMaster(r.ctx, values))
				assertAlike(t, slopes, grad, 1e-3, name)
			}
		})
	}
}

func TestPartialFCWithMoreRanksThanClassesAndPartsFrozen(t *testing.T) {
	for _, trained := range []string{"fc2.weight", centresName} {
		var want []float32
		for _, ranks := range []int{1, 3} {
			j := newFaceJob(2, 1)
			j.ranks = ranks
			for i := range j.specs {
				j.specs[i].Frozen = j.specs[i].Name != trained
			}
			j.run(t, func(r faceRank) {
				lo, hi := r.mine(2)
				tape, batch := ops.NewTape(r.ctx, r.options), facesOf(1, 1, 0)
				defer tape.Close()
				x := tape.Tensor(device.Floats(batch.Inputs[lo*faceFeatures:hi*faceFeatures]), hi-lo, faceFeatures)
				loss := r.head.Loss(r.model, r.model.Forward(x), batch.Labels[lo:hi], 0).Sum()
				backward(t, r.model, loss, nn.BackwardOptions{Count: new(hi - lo)})
				if grad := gradOf(t, r.engine, trained); ranks == 1 {
					want = grad
					assert.Positive(t, slices.Max(grad))
				} else {
					assertAlike(t, want, grad, 1e-6, trained)
				}
			})
		}
	}
}

func TestPartialFCLearnsInHalfPrecision(t *testing.T) {
	for _, precision := range []device.DType{device.BFloat16, device.Float16} {
		j := newFaceJob(40, 0.5)
		j.ranks, j.config.Precision, j.config.Rule, j.config.LossScale = 2, precision, optim.NewAdamW(0.02), clip.Static(16)
		j.run(t, func(r faceRank) {
			var losses []float32
			for step := range uint64(30) {
				losses = append(losses, r.pass(facesOf(1, 5, 33), step)...)
				r.step()
			}
			assert.Less(t, losses[29], losses[0]/4)
		})
	}
}
