package nn_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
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
	gpu    bool // on is one, and does not round as the CPU does
}

func newFaceJob(classes int, rate float64) faceJob {
	head := nn.PartialFC{Name: "head", Classes: classes, Width: faceWidth, Rate: rate, Margin: ops.Margin{Scale: 8, Angle: 0.5}}
	rule := optim.NewSGD(0.1)
	rule.Momentum, rule.WeightDecay = 0.9, 0.01
	return faceJob{head: head, specs: append(faceNet.Specs(0), head.Specs(0)...), config: zero.Config{Rule: rule, ChunkBytes: 4 << 10}, ranks: 1}
}

// everywhere runs a test at 1, 2 and 3 ranks: in memory, on disk, on the opaque device, and on a GPU.
func (j faceJob) everywhere(t *testing.T, test func(t *testing.T, j faceJob)) {
	t.Helper()
	for j.ranks = 1; j.ranks <= 3; j.ranks++ {
		for _, place := range []string{"memory", "disk", "opaque", "cuda"} {
			t.Run(fmt.Sprintf("%d ranks, %s", j.ranks, place), func(t *testing.T) {
				j.disk, j.gpu = place == "disk", place == "cuda"
				switch place {
				case "opaque":
					j.on = devicetest.Opaque(t)
				case "cuda":
					j.on = gputest.Device(t, 0)
				default:
					j.on = devicetest.CPU(t)
				}
				test(t, j)
			})
		}
	}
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
