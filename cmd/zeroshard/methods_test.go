//go:build !race

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
)

// A recipe is a case of scripts/adversarial_reference.py.
type recipe struct {
	Model  string  `json:"model"`
	Method string  `json:"method"`
	Norm   string  `json:"norm"`
	Eps    float64 `json:"eps"`
	Steps  int     `json:"steps"`
	Ramp   float64 `json:"ramp"`
	AWP    float64 `json:"awp"`
	EMA    float64 `json:"ema"`
}

func (r recipe) flags() string {
	flags := fmt.Sprintf("--model %s --method %s --norm %s --eps %g --ramp %g --awp %g --ema %g ", r.Model, r.Method, r.Norm, r.Eps, r.Ramp, r.AWP, r.EMA)
	if r.Steps > 1 {
		flags += fmt.Sprint("--attack-steps ", r.Steps, " ")
	}
	return flags
}

// writeInputs gives the script a set's images, and the draws that an attack's start is made of in the first epoch.
func (s stripes) writeInputs(t *testing.T, data, dir string) {
	t.Helper()
	size, values := s.height*s.width, map[string][]float32{}
	for _, pixel := range []byte(readFile(t, data, trainImages)[16:]) {
		values["images"] = append(values["images"], float32(pixel)/255)
	}
	for i := range s.train {
		noise, uniform, normal, share := random.New(0, "attack").Split(1).Split(uint64(i)), make([]float32, size), make([]float32, size), []float32{0}
		noise.Uniform(uniform, 0, -1, 1)
		noise.Normal(normal, 0, 1)
		noise.Uniform(share, size, 0, 1)
		for name, more := range map[string][]float32{"uniform": uniform, "normal": normal, "share": share, "labels": {float32(i % s.classes)}} {
			values[name] = append(values[name], more...)
		}
	}
	var tensors []safetensors.Tensor
	for name, all := range values {
		shape := map[string][]int{"labels": {s.train}, "share": {s.train, 1, 1, 1}}[name]
		if shape == nil {
			shape = []int{s.train, 1, s.height, s.width}
		}
		tensors = append(tensors, safetensors.Tensor{Name: name, Shape: shape, Flat: true, ReadRows: func(dst []float32, lo, _ int) error {
			copy(dst, all[lo:])
			return nil
		}})
	}
	var file bytes.Buffer
	require.NoError(t, safetensors.Write(&file, tensors))
	writeFile(t, filepath.Join(dir, "inputs.safetensors"), file.String())
}

// valuesIn returns a file's running statistics, or else its weights, in order of name.
func valuesIn(t *testing.T, path string, statistics bool) (all []float32) {
	t.Helper()
	file, err := safetensors.OpenFile(path)
	require.NoError(t, err)
	defer file.Close()
	for _, name := range slices.Sorted(slices.Values(file.Names())) {
		var shape []int
		for _, n := range file.Shape(name) {
			shape = append(shape, int(n))
		}
		if shape != nil && strings.Contains(name, ".running_") == statistics {
			read, err := file.Floats(name, shape)
			require.NoError(t, err)
			values := make([]float32, safetensors.Elements(shape))
			require.NoError(t, read(values, 0))
			all = append(all, values...)
		}
	}
	return all
}

func euclidean(a, b []float32) (d float64) {
	for i := range a {
		d += float64(a[i]-b[i]) * float64(a[i]-b[i])
	}
	return math.Sqrt(d)
}

func TestEachMethodTrainsAsInPyTorch(t *testing.T) {
	python := os.Getenv("ZEROSHARD_PYTHON")
	if python == "" {
		t.Skip("ZEROSHARD_PYTHON does not name a python with PyTorch")
	}
	t.Parallel()
	set, dir := stripes{16, 16, 4, 16, 1}, t.TempDir()
	data := set.write(t)
	recipes := map[string]recipe{
		"fgsm":        {"small-cnn", "fgsm", "linf", 0.1, 1, 0, 0, 0},
		"nfgsm":       {"small-cnn", "nfgsm", "linf", 0.1, 1, 0.8, 0, 0},
		"pgd":         {"small-cnn", "pgd", "linf", 0.1, 3, 0, 0, 0},
		"trades":      {"small-cnn", "trades", "linf", 0.1, 3, 0, 0, 0},
		"pgd in L2":   {"small-cnn", "pgd", "l2", 1.5, 5, 0, 0, 0},
		"AWP and EMA": {"small-cnn", "nfgsm", "linf", 0.1, 1, 0, 0.05, 0.75},
		// In a deep network an attack magnifies each ReLU that rounding flips, until PyTorch's own float32 is a fifth off its float64.
		// So these make every pass, and change no pixel.
		"WideResNet":   {"wrn-16-2", "trades", "linf", 0, 2, 0, 1e-9, 0.75},
		"PreActResNet": {"preactresnet18", "nfgsm", "linf", 0, 1, 0, 0, 0},
	}
	cases, err := json.Marshal(recipes)
	require.NoError(t, err)
	writeFile(t, filepath.Join(dir, "cases.json"), string(cases))
	set.writeInputs(t, data, dir)
	var theirs map[string][2][]any
	require.NoError(t, json.Unmarshal(child(t, python, with("../../scripts/adversarial_reference.py", dir)), &theirs))

	for name, r := range recipes {
		first, last := filepath.Join(dir, name+"-first.safetensors"), filepath.Join(dir, name+"-last.safetensors")
		ours := trainUnscored(t, data, r.flags()+"--epochs 1 --batch 4 --in-order --augment none --optimizer sgd --lr 0.05 --schedule constant --clip 0.5", "--weights", first)
		assert.Greater(t, ours.metrics[0]["grad_norm"], 0.5, "%s: clipping took part", name)
		off := []float64{worstRatio(t, theirs[name][0], ours.column("loss")), worstRatio(t, theirs[name][1], ours.column("grad_norm"))}
		for _, statistics := range []bool{false, true} {
			if want := valuesIn(t, last, statistics); want != nil {
				got := valuesIn(t, filepath.Join(ours.dir, "model.safetensors"), statistics)
				off = append(off, euclidean(want, got)/euclidean(want, valuesIn(t, first, statistics)))
			}
		}
		t.Logf("%s: losses, gradient norms and the changes to the state are off by %.1e", name, off)
		if r.Model != "small-cnn" { // Of a million ReLUs a few flip in any case, and each turns the gradient by about 1%.
			assert.Less(t, off[2], 0.1, name)
			off = slices.Delete(off, 2, 3)
		}
		assert.Less(t, slices.Max(off), 1e-3, name)
	}
}

func TestEveryOptionTrainsAtAnyStageAndBudget(t *testing.T) {
	t.Parallel()
	data := stripes{16, 16, 3, 14, 2}.write(t)
	const flags = everyOption + "--model wrn-10-1 --optimizer sgd --clip 0.1 --batch 3 --accumulate 2 "
	want := trainUnscored(t, data, flags)
	assert.Greater(t, want.metrics[0]["grad_norm"], 0.1)
	for stage := 1; stage <= 3; stage++ {
		flags := fmt.Sprint(flags, "--save-every 9 --stage ", stage)
		tight := trainOn(t, data, fmt.Sprint(flags, " --memory ", leastKiB(t, training(data, t.TempDir(), flags, nil)), "KiB"))
		assert.Positive(t, tight.summary["disk_written_bytes"])
		assert.InEpsilon(t, want.metrics[0]["grad_norm"], tight.metrics[0]["grad_norm"], 1e-4)
		assert.True(t, tight.sameBits(trainUnscored(t, data, flags)), "stage %d", stage)

		exported := filepath.Join(t.TempDir(), "exported")
		succeed(t, with("export", tight.dir, "--out", exported))
		assert.True(t, tight.weights == readFile(t, exported), "the checkpoint gives the average too")
	}
}
