package vision

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

func refusal(t *testing.T, r Request) string {
	t.Helper()
	_, err := Find(t.Context(), r)
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "\n")
	return err.Error()
}

func findNoting(t *testing.T, r Request) (m *Model, notes string) {
	t.Helper()
	r.Note = func(note string) { notes += note }
	m = find(t, r)
	return m, notes
}

func writeFile(t *testing.T, dir, name, content string) string {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	return filepath.Join(dir, name)
}

// weightsFile writes a model's tensors, but for its counts, under other names. One that is renamed to "" is left out.
func weightsFile(t *testing.T, m *Model, rename func(string) string) string {
	t.Helper()
	var tensors []safetensors.Tensor
	for _, spec := range m.Specs {
		if name := rename(spec.Name); name != "" && !weights.CountsBatches(name) {
			read := func(dst []float32, lo, _ int) error { return spec.Init(dst, lo*elements(spec.Shape[1:])) }
			tensors = append(tensors, safetensors.Tensor{Name: name, Shape: spec.Shape, ReadRows: read})
		}
	}
	var file bytes.Buffer
	require.NoError(t, safetensors.Write(&file, tensors))
	return writeFile(t, t.TempDir(), "mine", file.String())
}

func without(prefix string) func(string) string {
	return func(name string) string { return map[bool]string{false: name}[strings.HasPrefix(name, prefix)] }
}

func TestResultsAreReadBack(t *testing.T) {
	for _, architecture := range []string{SmallCNN, tinyBottleneck} {
		m := find(t, Request{Model: architecture, Classes: 300, Size: 33, Names: []string{"cat", "dög"}, Seed: 1})
		if i := slices.IndexFunc(m.Specs, func(spec zero.Spec) bool { return weights.CountsBatches(spec.Name) }); i >= 0 {
			m.Specs[i].Init = nn.Constant("", 374981).Init
		}
		again, err := Open(saved(t, m))
		require.NoError(t, err)
		assert.True(t, again.Pretrained)
		assert.Equal(t, m.Config, again.Config)
		assert.Equal(t, state(t, m), state(t, again))
		again.Close()
	}
}

func TestNewSmallCNNTakesTheDatasShape(t *testing.T) {
	grey := imageset.Shape{Channels: 1, Height: 28, Width: 20}
	for want, r := range map[string]Request{"1x28x20": {Data: grey}, "1x16x16": {Data: grey, Size: 16}, "3x64x64": {}, "3x16x16": {Size: 16}} {
		r.Model, r.Classes = SmallCNN, 2
		assert.Equal(t, want, find(t, r).Config.String())
	}
	assert.Equal(t, "3x224x224", find(t, Request{Model: tinyBasic, Data: grey}).Config.String())
}

func TestHeadIsReplacedOnlyForOtherClasses(t *testing.T) {
	for architecture, head := range map[string]string{SmallCNN: "fc2", tinyBasic: "fc"} {
		first := find(t, Request{Model: architecture, Size: 32, Classes: 2, Names: []string{"a", "b"}})
		dir, want := saved(t, first), state(t, first)

		m, notes := findNoting(t, Request{Model: dir, Classes: 2, Seed: 1})
		assert.Equal(t, want, state(t, m))
		assert.Equal(t, first.Config, m.Config)
		assert.Empty(t, notes)

		m, notes = findNoting(t, Request{Model: dir, Classes: 2, Names: []string{"b", "a"}})
		assert.Equal(t, []string{"b", "a"}, m.Config.Names)
		assert.Contains(t, notes, "another order")

		m, notes = findNoting(t, Request{Model: dir, Classes: 7, Seed: 1})
		fresh := state(t, find(t, Request{Model: architecture, Size: 32, Classes: 7, Seed: 1}))
		want[head+".weight"], want[head+".bias"] = fresh[head+".weight"], fresh[head+".bias"]
		assert.Equal(t, want, state(t, m))
		assert.Nil(t, m.Config.Names)
		assert.Contains(t, notes, "has 2 classes, so it gets a new head for 7")
	}
}

func TestOwnWeightsNeedOnlyAConfig(t *testing.T) {
	mine := byFormula(t, tinyBasic)
	dir := saved(t, find(t, Request{Model: tinyBasic, Classes: 2, Names: []string{"a", "b"}}))
	require.NoError(t, os.Remove(filepath.Join(dir, weightsName)))
	for _, prefix := range []string{"", "module.", "model.", "_orig_mod.", "module._orig_mod."} {
		file := weightsFile(t, mine, func(name string) string { return prefix + name })
		for _, model := range []string{tinyBasic, dir} {
			m := find(t, Request{Model: model, Weights: file, Size: 32})
			assert.Equal(t, mine.Config, m.Config)
			assert.Equal(t, state(t, mine), state(t, m))
			assert.True(t, m.Pretrained)
		}
	}
	m, notes := findNoting(t, Request{Model: tinyBasic, Weights: weightsFile(t, mine, without("fc.")), Classes: 5})
	assert.Equal(t, state(t, mine)["conv1.weight"], state(t, m)["conv1.weight"])
	assert.Contains(t, notes, "new head for 5")
}

func TestHubModelNeedsItsWeightsOnlyIfTheyAreUsed(t *testing.T) {
	mine, cache, commit := byFormula(t, tinyBasic), t.TempDir(), strings.Repeat("a", 40)
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("HF_HUB_CACHE", cache)
	snapshot, name := filepath.Join(cache, "models--owner--net", "snapshots", commit), "owner/net@"+commit
	require.NoError(t, os.CopyFS(snapshot, os.DirFS(saved(t, mine))))
	assert.Equal(t, state(t, mine), state(t, find(t, Request{Model: name})))

	moved := filepath.Join(cache, "mine")
	require.NoError(t, os.Rename(filepath.Join(snapshot, weightsName), moved))
	assert.Contains(t, refusal(t, Request{Model: name}), "nor a whole model")
	assert.Equal(t, state(t, mine), state(t, find(t, Request{Model: name, Weights: moved})))
}

func TestAnArchitectureComesBeforeAFolder(t *testing.T) {
	dir := saved(t, byFormula(t, tinyBasic))
	t.Chdir(filepath.Dir(dir))
	require.NoError(t, os.Rename(dir, tinyBasic))
	m, notes := findNoting(t, Request{Model: tinyBasic})
	assert.False(t, m.Pretrained)
	assert.Contains(t, notes, "--model ./"+tinyBasic)
	assert.True(t, find(t, Request{Model: "./" + tinyBasic}).Pretrained)
}

func TestRefusalsNameTheCause(t *testing.T) {
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	m := byFormula(t, tinyBasic)
	whole := weightsFile(t, m, without("none"))
	small := saved(t, find(t, Request{Model: SmallCNN, Size: 8, Classes: 2}))
	for want, r := range map[string]Request{
		`no folder "resnet19".*takes small-cnn, .* resnet18, resnet34, resnet50, resnet101, `: {Model: "resnet19"},

		"config.json: .*--model takes":                        {Model: t.TempDir()},
		"is a file, and .* goes to --weights":                 {Model: whole},
		"3x31x31, .* 32 to 2048 pixels a side; .* --size":     {Model: tinyBasic, Size: 31},
		`no folder "wrn-27-10"`:                               {Model: "wrn-27-10"},
		"3x15x15, .* 16 to 256":                               {Model: "preactresnet18", Size: 15},
		"3x257x257, .* 4 to 256":                              {Model: SmallCNN, Size: 257},
		"classes is 100001":                                   {Model: tinyBasic, Classes: maxClasses + 1},
		"3 names for 2 classes":                               {Model: tinyBasic, Classes: 2, Names: []string{"a", "b", "c"}},
		`"caf\\xe9" is not UTF-8`:                             {Model: tinyBasic, Names: []string{"caf\xe9"}},
		"absent: ":                                            {Model: tinyBasic, Weights: "absent"},
		`"fc1.weight" has shape .* for images of 3x16x16`:     {Model: small, Size: 16},
		`"layer1.0.conv1.weight" has shape .*tiny-bottleneck`: {Model: tinyBottleneck, Weights: whole},
		`no tensor "layer2.0.bn1.running_var"`:                {Model: tinyBasic, Weights: weightsFile(t, m, without("layer2.0.bn1.running_v"))},
		`no tensor "conv1.weight"`:                            {Model: tinyBasic, Weights: weightsFile(t, m, func(name string) string { return "net." + name })},
		`a tensor "head.bias" that the model lacks`:           {Model: tinyBasic, Weights: weightsFile(t, m, strings.NewReplacer("fc.", "head.").Replace)},
	} {
		assert.Regexp(t, want, refusal(t, r))
	}
}

func TestPicklesAreRefusedWithACommand(t *testing.T) {
	const zip, legacy = "PK\x03\x04\x00\x00\x08\x08", "\x80\x02\x8a\x0al\xfc\x9cF"
	clone := saved(t, byFormula(t, tinyBasic))
	t.Chdir(filepath.Dir(clone))
	require.NoError(t, os.Rename(clone, "clone"))
	require.NoError(t, os.Remove(filepath.Join("clone", weightsName)))
	require.NoError(t, os.Mkdir("bare", 0o700))
	requests := map[string]Request{
		"clone/pytorch_model.bin": {Model: filepath.Dir(writeFile(t, "clone", "pytorch_model.bin", zip))},
		"bare/best.pth":           {Model: filepath.Dir(writeFile(t, "bare", "best.pth", zip))},
		"mine.pth":                {Model: writeFile(t, ".", "mine.pth", legacy)},
		"mine.safetensors":        {Model: tinyBasic, Weights: writeFile(t, ".", "mine.safetensors", zip)},
		"FILE":                    {Model: tinyBasic, Weights: writeFile(t, ".", "it's $mine (1).pth", zip)},
	}
	for _, file := range slices.Sorted(maps.Keys(requests)) {
		message := refusal(t, requests[file])
		assert.True(t, strings.HasSuffix(message, `: python -c "`+converter+`" `+file), message)
	}
}
