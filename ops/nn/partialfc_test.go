package nn_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/devicetest"
	"github.com/zeroshard/zeroshard/internal/random"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

const (
	faceFeatures, faceWidth = 3, 4
	centresName             = "head.weight"
)

var faceNet = nn.Sequential(nn.Linear("fc1", faceFeatures, 6, nn.LinearOptions{}), nn.ReLU(), nn.Linear("fc2", 6, faceWidth, nn.LinearOptions{}))

// A faceJob is faceNet and a head, with where they are to run.
type faceJob struct {
	head   nn.PartialFC
	specs  []zero.Spec
	config zero.Config
	ranks  int
	on     device.Device
	disk   bool // the pool has the least budget, and saved values are spilled
}

func newFaceJob(classes int, rate float64) faceJob {
	head := nn.PartialFC{Name: "head", Classes: classes, Width: faceWidth, Rate: rate, Margin: ops.Margin{Scale: 8, Angle: 0.5}}
	rule := optim.NewSGD(0.1)
	rule.Momentum, rule.WeightDecay = 0.9, 0.01
	return faceJob{head: head, specs: append(faceNet.Specs(0), head.Specs(0)...), config: zero.Config{Rule: rule, ChunkBytes: 4 << 10}, ranks: 1}
}

// everywhere runs a test at 1, 2 and 3 ranks: in memory, on disk, and on the opaque device.
func (j faceJob) everywhere(t *testing.T, test func(t *testing.T, j faceJob)) {
	t.Helper()
	for j.ranks = 1; j.ranks <= 3; j.ranks++ {
		for _, place := range []string{"memory", "disk", "opaque"} {
			t.Run(fmt.Sprintf("%d ranks, %s", j.ranks, place), func(t *testing.T) {
				if j.on, j.disk = devicetest.CPU(t), place == "disk"; place == "opaque" {
					j.on = devicetest.Opaque(t)
				}
				test(t, j)
			})
		}
	}
}

// A faceRank is one rank of a running job.
type faceRank struct {
	*testing.T
	ctx     context.Context
	head    nn.PartialFC
	group   comm.Group
	engine  *zero.Engine
	model   *nn.Model
	options ops.Options
}

// run gives each rank a pool of its own, and returns the bytes that rank 0 wrote to disk.
func (j faceJob) run(t *testing.T, body func(r faceRank)) (written int64) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, comm.Run(ctx, j.ranks, func(ctx context.Context, group comm.Group) error {
		budget, size, config := offload.Budget{On: j.on}, nn.ActivationSize{Working: 128 << 10}, j.config
		if j.disk {
			footprint, err := zero.Measure(j.specs, config, j.ranks)
			require.NoError(t, err)
			size.Saved = 256 << 10
			budget.Host, budget.Dir = footprint.Least+size.Need().Pinned+tileBytes, t.TempDir()
		}
		config.Memory = newPool(t, budget)
		activations := newActivations(t, config.Memory, size)
		engine, err := zero.New(ctx, group, j.specs, config)
		require.NoError(t, err)
		defer engine.Abort()
		model, err := nn.Bind(engine, faceNet)
		require.NoError(t, err)
		body(faceRank{t, ctx, j.head, group, engine, model, activations.Options()})
		if group.Rank() == 0 {
			written = config.Memory.Stats().Disk.In
		}
		return engine.Close(ctx)
	}))
	return written
}

const tileBytes = 1024 * faceWidth * 4

// A faceBatch is the samples of all ranks.
type faceBatch struct {
	Inputs []float32
	Labels []int32
}

func facesOf(seed uint64, labels ...int32) faceBatch {
	b := faceBatch{make([]float32, len(labels)*faceFeatures), labels}
	random.New(seed, "faces").Uniform(b.Inputs, 0, -1, 1)
	return b
}

// mine returns this rank's run of n samples. Two ranks share 4, 3 and 1 as (2,2), (2,1) and (1,0).
func (r faceRank) mine(n int) (lo, hi int) {
	each := (n + r.group.Size() - 1) / r.group.Size()
	return min(r.group.Rank()*each, n), min((r.group.Rank()+1)*each, n)
}

// losses returns those of this rank's samples, on a new tape, with the watched inputs.
func (r faceRank) losses(b faceBatch, draw uint64) (losses, x *ops.Tensor) {
	lo, hi := r.mine(len(b.Labels))
	tape := ops.NewTape(r.ctx, r.options)
	r.Cleanup(tape.Close)
	x = tape.Tensor(device.Floats(b.Inputs[lo*faceFeatures:hi*faceFeatures]), hi-lo, faceFeatures).Watch()
	return r.head.Loss(r.model, r.model.Forward(x), b.Labels[lo:hi], draw), x
}

// pass adds the gradient of the batch's mean loss, and returns this rank's losses.
func (r faceRank) pass(b faceBatch, draw uint64) []float32 {
	losses, _ := r.losses(b, draw)
	defer losses.Tape().Close()
	backward(r.T, r.model, losses.Sum(), nn.BackwardOptions{Count: new(losses.Len())})
	return floats(r.T, losses)
}

func (r faceRank) step() zero.Result {
	result, err := r.engine.Step(r.ctx)
	require.NoError(r, err)
	require.False(r, result.Skipped)
	return result
}

func (r faceRank) master(name string) []float32 {
	values := make([]float32, r.engine.Param(name).Len())
	require.NoError(r, r.engine.Param(name).ReadMaster(r.ctx, values))
	return values
}

// sampled returns the classes whose centres have a gradient.
func (r faceRank) sampled() []int {
	grad := gradOf(r.T, r.engine, centresName)
	return differingRows(make([]float32, len(grad)), grad)
}

func differingRows(a, b []float32) (rows []int) {
	for row := range len(a) / faceWidth {
		if !slices.Equal(a[row*faceWidth:][:faceWidth], b[row*faceWidth:][:faceWidth]) {
			rows = append(rows, row)
		}
	}
	return rows
}

// assertAlike allows an error relative to the largest value, or to 1.
func assertAlike(t *testing.T, want, got []float32, tolerance float64, what ...any) {
	t.Helper()
	largest := 1.0
	for _, v := range want {
		largest = max(largest, math.Abs(float64(v)))
	}
	require.Len(t, got, len(want), what...)
	assert.InDeltaSlice(t, want, got, tolerance*largest, what...)
}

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

func TestPartialFCAccumulatesAndLeavesOtherRowsAlone(t *testing.T) {
	// The rate leaves no room for negatives, or even for the positives.
	newFaceJob(5, 0.1).everywhere(t, func(t *testing.T, j faceJob) {
		j.run(t, func(r faceRank) {
			first, second, rest := facesOf(1, 0, 1), facesOf(2, 1, 4), facesOf(3, 2, 3)
			r.pass(rest, 0)
			velocity, before := gradOf(t, r.engine, centresName), r.master(centresName)
			for i, w := range before {
				velocity[i] += 0.01 * w
			}
			r.step()
			before = r.master(centresName)

			want := make([]float32, len(before))
			for _, batch := range []faceBatch{first, second} {
				r.pass(batch, 0)
				assert.Equal(t, []int{int(batch.Labels[0]), int(batch.Labels[1])}, r.sampled())
				for i, g := range gradOf(t, r.engine, centresName) {
					want[i] += g / 2
				}
				r.engine.ZeroGrad()
			}
			r.pass(first, 0)
			r.pass(second, 0)
			assertAlike(t, want, gradOf(t, r.engine, centresName), 1e-6)
			r.step()
			after := r.master(centresName)
			assert.Equal(t, []int{0, 1, 4}, differingRows(before, after))

			// Rows 2 and 3 now move with the momentum that they had before the step that passed them over.
			r.pass(rest, 0)
			grad := gradOf(t, r.engine, centresName)
			r.step()
			for i := 2 * faceWidth; i < 4*faceWidth; i++ {
				after[i] -= 0.1 * (0.9*velocity[i] + grad[i] + 0.01*after[i])
			}
			assertAlike(t, after, r.master(centresName), 1e-6)
		})
	})
}

func TestPartialFCUnderTwoBackwards(t *testing.T) {
	newFaceJob(30, 0.3).everywhere(t, func(t *testing.T, j faceJob) {
		j.run(t, func(r faceRank) {
			norm := func() float64 {
				norm, err := r.engine.GradNorm(r.ctx)
				require.NoError(t, err)
				return norm
			}
			losses, x := r.losses(facesOf(1, 29, 3, 3, 12), 0)
			loss, options := losses.Sum(), nn.BackwardOptions{Inputs: []*ops.Tensor{x}, Retain: true, InputsOnly: true}
			dx := floats(t, backward(t, r.model, loss, options)[0])
			assert.Zero(t, norm())

			options.InputsOnly = false
			assert.Equal(t, dx, floats(t, backward(t, r.model, loss, options)[0]))
			once, squares := norm(), 0.0
			for _, param := range r.engine.Params() {
				for _, g := range gradOf(t, r.engine, param.Name()) {
					squares += float64(g) * float64(g)
				}
			}
			assert.InEpsilon(t, math.Sqrt(squares), once, 1e-6, "each centre counts once")
			backward(t, r.model, loss, options)
			assert.InEpsilon(t, 2*once, norm(), 1e-6)
			r.engine.ZeroGrad()
			backward(t, r.model, loss, nn.BackwardOptions{})
			assert.Equal(t, once, r.step().GradNorm)
		})
	})
}

func TestPartialFCHasTheSameBitsInAnyMemory(t *testing.T) {
	j := newFaceJob(3000, 0.7) // three tiles on one rank, and two on each of two
	j.config.Clip, j.config.ChunkBytes = clip.ByNorm(1), 8<<10
	train := func(t *testing.T, j faceJob) (outcome [][]float32, written int64) {
		written = j.run(t, func(r faceRank) {
			var seen [][]float32
			for step := range uint64(2) {
				seen = append(seen, r.pass(facesOf(step, 2999, 0, 1500), 2*step), r.pass(facesOf(9, 0, 17), 2*step+1))
				seen = append(seen, []float32{float32(r.step().GradNorm)})
			}
			if r.group.Rank() == 0 {
				outcome = slices.Concat(seen, [][]float32{r.master("fc1.weight"), r.master(centresName)})
			}
		})
		return outcome, written
	}
	wants := map[int][][]float32{}
	j.everywhere(t, func(t *testing.T, j faceJob) {
		if wants[j.ranks] == nil {
			j.config.ChunkBytes = 1 << 20
			wants[j.ranks], _ = train(t, j)
			return
		}
		got, written := train(t, j)
		assert.True(t, slices.EqualFunc(wants[j.ranks], got, slices.Equal))
		assert.Equal(t, j.disk, written > 0)
	})
}

func TestPartialFCSamplesEvenlyAmongEachRanksClasses(t *testing.T) {
	const draws = 144
	j, batch := newFaceJob(20, 0.4), facesOf(1, 3, 12, 3)
	j.ranks = 2
	j.run(t, func(r faceRank) {
		sample := func(draw uint64) []int {
			defer r.engine.ZeroGrad()
			r.pass(batch, draw)
			return r.sampled()
		}
		times, twins := make([]int, 20), 0
		for draw := range uint64(draws) {
			classes := sample(draw)
			require.Len(t, classes, 8)
			require.True(t, classes[3] < 10 && classes[4] >= 10, "4 of each rank's: %v", classes)
			for _, class := range classes {
				times[class]++
			}
			if slices.Contains(classes, 0) && slices.Contains(classes, 10) {
				twins++
			}
		}
		for class, n := range times {
			if class == 3 || class == 12 {
				assert.Equal(t, draws, n)
			} else {
				assert.InDelta(t, draws/3, n, 20, "class %d", class) // the deviation is 5.7
			}
		}
		assert.InDelta(t, draws/9, twins, 13, "ranks draw independently")

		first := sample(0)
		assert.Equal(t, first, sample(0))
		r.head.Seed++
		assert.NotEqual(t, first, sample(0))
		r.model = r.model.In(nn.Evaluation)
		assert.Len(t, sample(0), 20)
	})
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

func TestPartialFCReportsAMistakeOnAllRanks(t *testing.T) {
	j := newFaceJob(5, 1)
	j.ranks = 2
	j.run(t, func(r faceRank) {
		for _, c := range []struct {
			want  string
			spoil func(head *nn.PartialFC, labels []int32)
		}{
			{`head "head": sample 0 has label 5, but the classes are 0 to 4`, func(_ *nn.PartialFC, labels []int32) { labels[1] = 5 }},
			{"its Rate is 10, but must be from 0 to 1", func(head *nn.PartialFC, _ []int32) { head.Rate = 10 }},
			{"shape [5 4] in the engine and [6 4] in the head", func(head *nn.PartialFC, _ []int32) { head.Classes = 6 }},
			{"give the head's Specs to zero.New", func(head *nn.PartialFC, _ []int32) { head.Name = "other" }},
		} {
			spoilt, batch := r, facesOf(1, 0, 4)
			if r.group.Rank() == 1 {
				c.spoil(&spoilt.head, batch.Labels)
			}
			losses, _ := spoilt.losses(batch, 0)
			_, err := r.model.Backward(losses.Mean(), nn.BackwardOptions{})
			assert.ErrorContains(t, err, c.want)
			r.engine.ZeroGrad()
			r.pass(facesOf(1, 0, 4), 0)
			r.step()
		}
	})
}

func TestPartialFCCentresStartNormalByPosition(t *testing.T) {
	const n = 20000
	spec := nn.PartialFC{Name: "head", Classes: n / 4, Width: 4}.Specs(1)[0]
	values := initial(t, spec, 0, n)
	assert.Equal(t, values[777:800], initial(t, spec, 777, 23))
	var moments [5]float64
	for _, v := range values {
		for power := range moments {
			moments[power] += math.Pow(float64(v)/0.01, float64(power)) / n
		}
	}
	assert.InDeltaSlice(t, []float64{1, 0, 1}, moments[:3], 0.03)
	assert.InDeltaSlice(t, []float64{0, 3}, moments[3:], 0.2)
}

func TestPartialFCDoesNotWaitForARankThatFailsBeforeBackward(t *testing.T) {
	j := newFaceJob(5, 1)
	j.ranks = 2
	errs := make([]error, j.ranks)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err := comm.Run(ctx, j.ranks, func(ctx context.Context, group comm.Group) error {
		engine, err := zero.New(ctx, group, j.specs, j.config)
		require.NoError(t, err)
		defer engine.Abort()
		model, err := nn.Bind(engine, faceNet)
		require.NoError(t, err)
		losses, _ := faceRank{T: t, ctx: ctx, head: j.head, group: group, model: model}.losses(facesOf(1, 0, 4), 0)
		if group.Rank() == 1 {
			losses = losses.Reshape(7)
		}
		_, errs[group.Rank()] = model.Backward(losses.Sum(), nn.BackwardOptions{})
		return errs[group.Rank()]
	})
	require.Error(t, err)
	for _, err := range errs {
		assert.ErrorContains(t, err, "rank 1: reshape")
	}
}
