package vision

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

func python(t *testing.T) string {
	t.Helper()
	python := os.Getenv("ZEROSHARD_PYTHON")
	if python == "" {
		t.Skip("ZEROSHARD_PYTHON does not name a python with timm")
	}
	return python
}

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	require.NoError(t, err, string(output))
}

func TestPretrainedModelsMatchTimmAndLoadIntoIt(t *testing.T) {
	python := python(t)
	t.Parallel()
	for name, results := range map[string]Request{
		"timm/resnet18.a1_in1k": {Classes: 3, Size: 64, Names: []string{"cat", "dög", "eel"}},
		"timm/resnet50.a1_in1k": {},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tr, dir := trial{evaluation: []int{1, 3, 224, 224}, training: []int{4, 3, 96, 96}, out: t.TempDir()}, t.TempDir()
			found := tr.run(t, find(t, Request{Model: name}))
			results.Model = tr.out
			require.NoError(t, os.Rename(saved(t, find(t, results)), filepath.Join(dir, "run")))
			writeAttacks(t, dir, found[attacks])
			run(t, python, "../../../scripts/vision_reference.py", name, dir)

			// A gradient's error is nearly all from the few ReLUs that rounding flips, of which one image may have none.
			answers := vectors(t, filepath.Join(dir, "answers.safetensors"))
			evaluation, training := answers["evaluation gradient error"], answers["training gradient error"]
			t.Logf("PyTorch's gradients are off by %.1e in evaluation and %.1e in training", evaluation[0], training[0])
			evaluation[0], training[0] = max(evaluation[0], training[0]), max(evaluation[0], training[0])
			assertMatches(t, answers, found)

			loaded := vectors(t, filepath.Join(dir, "loaded.safetensors"))["logits"]
			assert.Less(t, distance(loaded, logitsOf(t, filepath.Join(dir, "run"))), 1e-5)
		})
	}
}

func writeAttacks(t *testing.T, dir string, gradients []float32) {
	t.Helper()
	var file bytes.Buffer
	require.NoError(t, safetensors.Write(&file, []safetensors.Tensor{{Name: attacks, Shape: []int{len(gradients)}, ReadRows: func(dst []float32, lo, _ int) error {
		copy(dst, gradients[lo:])
		return nil
	}}}))
	writeFile(t, dir, "attacks.safetensors", file.String())
}

func logitsOf(t *testing.T, dir string) []float32 {
	t.Helper()
	m := find(t, Request{Model: dir})
	engine, err := zero.New(t.Context(), comm.Single(), m.Specs, zero.Config{Rule: optim.NewSGD(1)})
	require.NoError(t, err)
	defer engine.Abort()
	model, err := nn.Bind(engine, m.Config.Layer(0))
	require.NoError(t, err)
	tape, shape := ops.NewTape(t.Context(), ops.Options{NoGrad: true}), []int{2, 3, m.Config.Height, m.Config.Width}
	defer tape.Close()
	logits, err := model.In(nn.Evaluation).Forward(tape.Tensor(device.Floats(images("export", shape)), shape...)).Floats()
	require.NoError(t, err)
	return logits
}

// pickles saves the weights in a folder as people do.
const pickles = `
import argparse, sys, torch
from safetensors.torch import load_file
state = load_file(sys.argv[1] + "/model.safetensors")
state = {k: v.to(memory_format=torch.channels_last) if v.dim() == 4 else v for k, v in state.items()}
assert not state["conv1.weight"].is_contiguous()
state["layer1.0.bn2.bias"] = state["layer1.0.bn1.bias"]
torch.save(state, sys.argv[1] + "/old.safetensors", _use_new_zipfile_serialization=False)
wrapped = {"module." + k: v for k, v in state.items()}
torch.save({"epoch": 3, "args": argparse.Namespace(lr=0.1), "state_dict": wrapped}, sys.argv[1] + "/best.pth.tar")
`

func TestTheCommandInARefusalConvertsAPickle(t *testing.T) {
	python := python(t)
	t.Parallel()
	m := byFormula(t, tinyBasic)
	dir, want := saved(t, m), state(t, m)
	want["layer1.0.bn2.bias"] = want["layer1.0.bn1.bias"]
	run(t, python, "-c", pickles, dir)
	for _, name := range []string{"old.safetensors", "best.pth.tar"} {
		file := filepath.Join(dir, name)
		_, command, ok := strings.Cut(refusal(t, Request{Model: tinyBasic, Weights: file}), ": python ")
		require.True(t, ok)
		run(t, "sh", "-c", `"$0" `+command, python)
		assert.Equal(t, want, state(t, find(t, Request{Model: tinyBasic, Weights: file + ".safetensors"})))
	}
}
