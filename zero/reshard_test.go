package zero_test

import (
	"flag"
	"fmt"
	"math"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// startVaried makes an engine with every kind of parameter and of rule. Its values are zeros unless it is first.
func (r *rank) startVaried(precision device.DType, first bool) {
	specs := []zero.Spec{
		{Name: "long", Shape: []int{11, 100}},
		{Name: "scalar", Group: "momentum"},
		{Name: "never trained", Shape: []int{5}},
		{Name: "empty", Shape: []int{0, 3}},
		{Name: "frozen/é", Shape: []int{300}, Frozen: true, Precision: device.BFloat16},
		{Name: "running_mean", Shape: []int{4}, Kind: zero.Buffer},
		{Name: "table", Shape: []int{9, 200}, Kind: zero.Sparse, Group: "momentum"},
		{Name: "own", Shape: []int{3}, Group: "own"},
	}
	for i := 0; first && i < len(specs); i++ {
		specs[i].Init = func(dst []float32, offset int) error {
			for j := range dst {
				dst[j] = float32((offset+j)*7%101+i) / 97
			}
			return nil
		}
	}
	own := optim.Custom{Name: "sum", LR: 1, States: 1, Update: func(p optim.Piece) {
		for i, g := range p.Grad {
			p.State[0][i] += g
			p.Weights[i] -= p.State[0][i] / float32(p.Step)
		}
	}}
	r.start(zero.Config{
		Rule: optim.NewAdamW(0.125), Groups: map[string]optim.Rule{"momentum": optim.SGD{LR: 1, Momentum: 0.75}, "own": own},
		Schedule: optim.MultiStep(0.5, 2), LossScale: clip.LossScale{Initial: 4, GrowthInterval: 3}, Precision: precision,
	}, specs...)
}

// stepVaried takes a step whose gradient is rank 0's alone, and so the same on any number of ranks.
func (r *rank) stepVaried() {
	step := r.Steps()
	must(r.Param("running_mean").Rows(step%4, step%4+1).SetBuffer(r.ctx, device.Floats([]float32{float32(10*r.id() - step)})))
	must(r.Backward(r.ctx, func(pass *zero.Pass) error {
		if r.id() > 0 {
			return nil
		}
		pass.Count(1)
		for _, p := range []*zero.Param{r.Param("long"), r.Param("scalar"), r.Param("own"), r.Param("table").Pick([]int{step % 2, step / 2 * 8})} {
			grad := make([]float32, p.Len())
			for i := range grad {
				grad[i] = float32((i+step)%13-5) * float32(r.LossScale())
			}
			must(pass.Add(p, device.Floats(grad)))
		}
		return nil
	}))
	r.step()
	if step == 0 {
		must(r.SetLR("momentum", 0.5))
	}
}

// bits returns the engine's masters and loss scale, having checked the weights that the model sees.
func (r *rank) bits() (all []uint32) {
	for _, p := range r.Params() {
		master := r.master(p)
		assert.Equal(r.t, rounded(master, p.DType()), r.read(p), p.Name())
		for _, v := range master {
			all = append(all, math.Float32bits(v))
		}
	}
	return append(all, math.Float32bits(float32(r.LossScale())))
}

// saveVaried saves after two steps, and returns the bits of an unbroken run after two more.
func saveVaried(t *testing.T, s setup, dir string) (want []uint32) {
	require.NoError(t, s.run(t, func(r *rank) {
		r.startVaried(device.Float32, true)
		r.stepVaried()
		r.stepVaried()
		must(r.SaveWith(r.ctx, dir, zero.Extra{Shared: []byte("shared"), Own: []byte{byte(r.id())}}))
		r.stepVaried()
		r.stepVaried()
		if bits := r.bits(); r.id() == 0 {
			want = bits
		}
	}))
	return want
}

func (r *rank) resumeVaried(dir string, want []uint32) {
	r.startVaried(floatTypes[(r.ranks+int(r.stage))%len(floatTypes)], false)
	r.load(dir)
	r.spill()
	r.stepVaried()
	r.stepVaried()
	assert.Equal(r.t, want, r.bits())
}

func TestAnyRanksStageAndPrecisionResume(t *testing.T) {
	for _, saver := range []setup{{1, zero.Stage2, "opaque"}, {2, zero.Stage1, "memory"}, {4, zero.Stage3, "disk"}} {
		t.Run(fmt.Sprint("saved by ", saver), func(t *testing.T) {
			dir := t.TempDir()
			want := saveVaried(t, saver, dir)
			everywhere(t, func(r *rank) { r.resumeVaried(dir, want) })
		})
	}
}

var newFixture = flag.String("new-fixture", "", "a folder to save the checkpoint of a new format version in")

// Each version's checkpoint was written by the release that introduced it, and must never be written again.
func TestEveryFormatVersionResumes(t *testing.T) {
	dir := *newFixture
	if dir == "" {
		dir = t.TempDir()
	}
	want := saveVaried(t, setup{2, zero.Stage3, "memory"}, dir)
	fixtures := got(filepath.Glob("testdata/checkpoint-v*"))
	require.NotEmpty(t, fixtures)
	for _, fixture := range fixtures {
		onRanks(t, 3, func(r *rank) { r.resumeVaried(fixture, want) })
		assert.Equal(t, zero.Extra{Shared: []byte("shared"), Own: []byte{1}}, got(zero.ReadExtra(fixture, 1)))
	}
}
