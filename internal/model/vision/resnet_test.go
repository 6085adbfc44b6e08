package vision

import (
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/dryrun"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

var tinyTrial = trial{evaluation: []int{1, 3, 32, 45}, training: []int{3, 3, 33, 34}}

func tinyAnswers(t *testing.T, architecture string) map[string][]float32 {
	t.Helper()
	return vectors(t, filepath.Join("testdata", architecture+".safetensors"))
}

func TestMatchesTimm(t *testing.T) {
	t.Parallel()
	for _, architecture := range []string{tinyBasic, tinyBottleneck} {
		assertMatches(t, tinyAnswers(t, architecture), tinyTrial.run(t, byFormula(t, architecture)))
	}
}

func TestRanksWithUnevenBatchesMatchOne(t *testing.T) {
	t.Parallel()
	for _, cuts := range [][]int{{2}, {1, 1}} { // the second leaves a rank with nothing
		tr := tinyTrial
		tr.cuts, tr.level = cuts, len(cuts)
		assertMatches(t, tinyAnswers(t, tinyBottleneck), tr.run(t, byFormula(t, tinyBottleneck)))
	}
}

func TestRecomputeLevelsAndDevicesChangeNoBit(t *testing.T) {
	t.Parallel()
	m, tr := byFormula(t, tinyBottleneck), tinyTrial
	tr.cuts, tr.precision = []int{1}, device.BFloat16
	want := tr.run(t, m)
	tr.on = devicetest.Opaque(t)
	for tr.level = 1; tr.level < m.Config.RecomputeLevels(); tr.level++ {
		assert.Equal(t, want, tr.run(t, m))
	}
}

func TestOnAGPUMatchesTimmAndRecomputeLevelsChangeNoBit(t *testing.T) {
	t.Parallel()
	m, tr := byFormula(t, tinyBasic), tinyTrial
	tr.on, tr.cuts = gputest.Device(t, 0), []int{2}
	want := tr.run(t, m)
	tr.level = recomputeBlocks
	assert.Equal(t, want, tr.run(t, m))
	assertMatches(t, tinyAnswers(t, tinyBasic), want)
}

func TestHasTimmsParameters(t *testing.T) {
	// The numbers of parameters, and of entries in the state_dict.
	for architecture, want := range map[string][2]int{
		"resnet18": {11_689_512, 122}, "resnet34": {21_797_672, 218}, "resnet50": {25_557_032, 320},
		"resnet101": {44_549_160, 626}, "resnet152": {60_192_808, 932},
	} {
		m, trained := find(t, Request{Model: architecture}), 0
		for _, spec := range m.Specs {
			if spec.Kind != zero.Buffer {
				trained += elements(spec.Shape)
			}
			isNorm := len(spec.Shape) < 2 && spec.Name != "fc.bias"
			assert.Equal(t, isNorm, spec.Precision == device.Float32, spec.Name)
		}
		assert.Equal(t, want, [2]int{trained, len(m.Specs)}, architecture)
		assert.False(t, m.Pretrained)
	}
}

func TestStartsAsTimmDoes(t *testing.T) {
	m := find(t, Request{Model: tinyBottleneck, Seed: 1})
	values := state(t, m)
	for name, v := range values {
		if strings.HasSuffix(name, "weight") && (strings.Contains(name, "bn") || strings.Contains(name, "downsample.1")) {
			assert.Equal(t, map[bool]float32{false: 1}[strings.Contains(name, "bn3")], v[0], name)
		}
	}
	// Bounds of 4 standard errors on the moments of a normal sample.
	var moments [5]float64
	n, std := float64(len(values["conv1.weight"])), math.Sqrt(2.0/(64*7*7))
	for _, v := range values["conv1.weight"] {
		for k := range moments {
			moments[k] += math.Pow(float64(v)/std, float64(k)) / n
		}
	}
	assert.InDelta(t, 0, moments[1], 4*math.Sqrt(1/n))
	assert.InDelta(t, 1, moments[2], 4*math.Sqrt(2/n))
	assert.InDelta(t, 3, moments[4], 4*math.Sqrt(96/n))

	piece := make([]float32, 3)
	require.NoError(t, m.Specs[0].Init(piece, 100))
	assert.Equal(t, values["conv1.weight"][100:103], piece)
	assert.NotEqual(t, values["conv1.weight"], state(t, find(t, Request{Model: tinyBottleneck, Seed: 2}))["conv1.weight"])
}

// dryRun returns the room that a pass takes with its saved values spilled.
func dryRun(t *testing.T, m *Model, batch, level int) nn.ActivationSize {
	t.Helper()
	on, release := dryrun.New()
	defer release()
	pool, err := offload.NewPool(offload.Budget{On: on})
	require.NoError(t, err)
	defer pool.Close()
	for i := range m.Specs {
		m.Specs[i].Init = nil
	}
	engine, err := zero.New(t.Context(), comm.Single(), m.Specs, zero.Config{Rule: optim.NewSGD(1), Memory: pool, ChunkBytes: 4 << 30})
	require.NoError(t, err)
	defer engine.Abort()
	model, err := nn.Bind(engine, m.Config.Layer(level))
	require.NoError(t, err)
	activations := nn.NewActivations(pool, nn.ActivationSize{Saved: 1 << 40})
	defer activations.Close()
	tape := ops.NewTape(t.Context(), activations.Options())
	defer tape.Close()
	x := tape.Full(device.Float32, 0, batch, 3, m.Config.Height, m.Config.Width).Watch()
	_, err = model.Backward(model.Forward(x).CrossEntropy(make([]int32, batch)).Sum(), nn.BackwardOptions{Inputs: []*ops.Tensor{x}})
	require.NoError(t, err)
	return activations.Peak()
}

func TestEachRecomputeLevelSavesLessAndBatch106Fits(t *testing.T) {
	t.Parallel()
	m, before := find(t, Request{Model: "resnet50", Classes: 100}), int64(math.MaxInt64)
	for level := range m.Config.RecomputeLevels() {
		size := dryRun(t, m, 106, level)
		t.Logf("level %d: %d MiB working, %d MiB saved", level, size.Working>>20, size.Saved>>20)
		assert.Less(t, size.Working, int64(2800<<20))
		assert.Less(t, size.Saved, before)
		before = size.Saved
	}
}
