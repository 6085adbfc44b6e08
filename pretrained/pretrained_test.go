package pretrained_test

import (
	"bytes"
	"context"
	"image"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/internal/testkit/modeltest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/pretrained"
	"github.com/zeroshard/zeroshard/zero"
)

func got[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, dir string, options pretrained.LanguageOptions) *pretrained.LanguageModel {
	model := got(pretrained.OpenLanguageModel(t.Context(), dir, options))
	t.Cleanup(model.Close)
	return model
}

func bind(t *testing.T, layer nn.Layer, on device.Device) (*nn.Model, *ops.Tape) {
	pool := got(offload.NewPool(offload.Budget{On: on}))
	engine := got(zero.New(t.Context(), comm.Single(), layer.Specs(0), zero.Config{Rule: optim.NewAdamW(0.01), Memory: pool}))
	tape := ops.NewTape(t.Context(), ops.Options{Device: on})
	t.Cleanup(func() {
		tape.Close()
		engine.Abort()
		assert.NoError(t, pool.Close())
	})
	return got(nn.Bind(engine, layer)), tape
}

// twoTexts start alike, so that Loss shares their rows.
func twoTexts() (batch pretrained.Batch) {
	batch.Add([]int32{5, 6, 7, 8}, nil)
	batch.Add([]int32{5, 6, 9}, []bool{false, false, true})
	return batch
}

func TestEveryWayToTheLossAgrees(t *testing.T) {
	batch := twoTexts()
	require.Equal(t, []int32{6, 7, 8, -1, -1, 9, -1}, batch.Labels)
	for _, name := range []string{"gpt2-tiles", "llama-gqa"} {
		model := open(t, modeltest.Folder(t, "..", name), pretrained.LanguageOptions{Recompute: true})
		devicetest.Each(t, func(t *testing.T, on device.Device) {
			bound, tape := bind(t, model.Layer(), on)
			want := got(model.Loss(bound, tape, batch).Item())
			lossOf := func(hidden *ops.Tensor, rows ...int32) *ops.Tensor {
				return model.Logits(bound, hidden.Reshape(-1, model.Width()).TakeRows(rows)).CrossEntropy([]int32{6, 7, 8, 9}).Sum()
			}
			padded := bound.Padded([]bool{false, false, false, false, true, false, false, false}).Forward(tape.Tensor(device.Ints([]int32{5, 6, 7, 8, 0, 5, 6, 9}), 2, 4))
			assert.InEpsilon(t, want, got(lossOf(padded, 0, 1, 2, 6).Item()), 1e-6)
			assert.Equal(t, make([]float32, model.Width()), got(padded.Slice(0, 1, 2).Slice(1, 0, 1).Floats()))

			x := model.Embed(bound, tape, batch.Tokens).Watch()
			embedded := pretrained.Batch{Lengths: batch.Lengths, Labels: batch.Labels, Embeddings: x}
			fused, composed := model.Loss(bound, tape, embedded), lossOf(model.Hidden(bound, tape, embedded), 0, 1, 2, 5)
			assert.InEpsilon(t, want, got(fused.Item()), 1e-6)
			assert.InEpsilon(t, want, got(composed.Item()), 1e-6)
			grad := got(bound.InputGrad(fused, x).Floats())
			assert.Positive(t, slices.Max(grad))
			assert.InDeltaSlice(t, grad, got(bound.InputGrad(composed, x).Floats()), 1e-5*float64(slices.Max(grad)))
		})
	}
}

func TestABatchWithNothingToLearnHasNoLoss(t *testing.T) {
	model := open(t, modeltest.Folder(t, "..", "llama"), pretrained.LanguageOptions{})
	bound, tape := bind(t, model.Layer(), device.CPU())
	var batch pretrained.Batch
	batch.Add([]int32{1, 2}, []bool{})
	loss := model.Loss(bound, tape, batch)
	got(bound.Backward(loss, nn.BackwardOptions{Count: new(batch.Predicted())}))
	assert.Zero(t, got(loss.Item()))
}

func TestWhatIsSavedOpensAgain(t *testing.T) {
	for _, options := range []pretrained.LanguageOptions{{}, {Freeze: []string{"wte"}}, {LoRA: pretrained.LoRA{Rank: 2}}, {LoRA: pretrained.LoRA{Rank: 2}, NF4: true}} {
		base, out, batch := modeltest.Folder(t, "..", "gpt2"), filepath.Join(t.TempDir(), "new"), twoTexts()
		model, losses := open(t, base, options), make([]float64, 2)
		require.NoError(t, comm.Run(t.Context(), 2, func(ctx context.Context, group comm.Group) error {
			engine := got(zero.New(ctx, group, model.Specs(), zero.Config{Rule: optim.NewAdamW(0.01)}))
			defer engine.Abort()
			bound, tape := got(nn.Bind(engine, model.Layer())), ops.NewTape(ctx, ops.Options{})
			defer tape.Close()
			first := model.Loss(bound, tape, batch)
			got(bound.Backward(first, nn.BackwardOptions{}))
			got(engine.Step(ctx))
			losses[group.Rank()] = got(model.Loss(bound, tape, batch).Item())
			assert.Less(t, losses[group.Rank()], got(first.Item()))
			if options.LoRA.Rank > 0 {
				assert.ErrorContains(t, model.Save(ctx, engine, base), base)
			}
			assert.NoError(t, model.Save(ctx, engine, out))
			return engine.Close(ctx)
		}))
		assert.NoFileExists(t, filepath.Join(base, "adapter_model.safetensors"))

		again := open(t, out, pretrained.LanguageOptions{NF4: options.NF4})
		bound, tape := bind(t, again.Layer(), device.CPU())
		assert.Equal(t, losses[0], got(again.Loss(bound, tape, batch).Item()))
		tokenizer := got(again.Tokenizer())
		assert.Equal(t, "<|im_start|>u Hi<|im_end|><|im_start|>a ", tokenizer.Decode(got(tokenizer.Prompt([]pretrained.Message{{"role": "user", "content": "Hi"}}))))
	}
}

func TestBadOptionsAreErrors(t *testing.T) {
	dir := modeltest.Folder(t, "..", "llama")
	for want, options := range map[string]pretrained.LanguageOptions{
		"needs an adapter": {NF4: true}, "rank is 0": {LoRA: pretrained.LoRA{Alpha: 4}}, "choose from q_proj": {LoRA: pretrained.LoRA{Rank: 1, Targets: []string{"q"}}},
	} {
		_, err := pretrained.OpenLanguageModel(t.Context(), dir, options)
		assert.ErrorContains(t, err, want)
	}
}

func TestAResNetGetsANewHeadAndKeepsItsBackbone(t *testing.T) {
	var file bytes.Buffer
	picture := image.NewGray(image.Rect(0, 0, 50, 40))
	for i := range picture.Pix {
		picture.Pix[i] = byte(i)
	}
	require.NoError(t, png.Encode(&file, picture))
	dir := t.TempDir()
	features := func(name string, options pretrained.ResNetOptions) []float32 {
		model := got(pretrained.OpenResNet(t.Context(), name, options))
		defer model.Close()
		whole, tape := bind(t, model.Layer(), device.CPU())
		height, width := model.Size()
		images := tape.Tensor(device.Floats(got(model.Pixels(bytes.NewReader(file.Bytes())))), 1, 3, height, width)
		assert.Equal(t, []int{1, options.Classes}, whole.In(nn.Evaluation).Forward(images).Shape())
		require.NoError(t, model.Save(t.Context(), whole.Engine(), dir))
		assert.Len(t, model.Backbone().Specs(0), len(model.Specs())-2)
		return got(got(nn.Bind(whole.Engine(), model.Backbone())).In(nn.Evaluation).Forward(images).Reshape(model.Width()).Floats())
	}
	want := features("resnet18", pretrained.ResNetOptions{Classes: 3, Size: 32, Seed: 1})
	assert.Positive(t, slices.Max(want))
	assert.Equal(t, want, features(dir, pretrained.ResNetOptions{Classes: 5, Seed: 2, Recompute: true}))
}

func TestWeightsOfOnesOwn(t *testing.T) {
	layer := nn.Sequential(nn.Frozen(nn.Linear("in", 2, 3, nn.LinearOptions{})), nn.BatchNorm("norm", 3, nn.BatchNormOptions{}))
	bound, tape := bind(t, layer, device.CPU())
	x := tape.Tensor(device.Floats([]float32{1, 2, 3, 5}), 2, 2)
	bound.Forward(x)
	path := filepath.Join(t.TempDir(), "own.safetensors")
	require.NoError(t, pretrained.SaveWeights(t.Context(), bound.Engine(), path, layer.Specs(0)))
	saved := got(os.ReadFile(path))
	assert.Contains(t, string(saved), `"I64"`)
	require.ErrorContains(t, pretrained.SaveWeights(t.Context(), bound.Engine(), path, []zero.Spec{{Name: "absent"}}), `no parameter "absent"`)
	assert.Equal(t, saved, got(os.ReadFile(path)))

	specs := layer.Specs(1)
	_, err := pretrained.OpenWeights(path, specs[1:])
	require.ErrorContains(t, err, `"in.weight" that the model lacks`)
	defer got(pretrained.OpenWeights(path, specs)).Close()
	again, _ := bind(t, nn.Layer{Specs: func(uint64) []zero.Spec { return specs }, Forward: layer.Forward}, device.CPU())
	assert.Equal(t, got(bound.In(nn.Evaluation).Forward(x).Floats()), got(again.In(nn.Evaluation).Forward(x).Floats()))
}

func TestProgramsImportOnlyWhatTheyMay(t *testing.T) {
	list := func(args ...string) string {
		return string(got(exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...).Output()))
	}
	engine := list("-deps", "../zero")
	require.Contains(t, engine, "zeroshard/chunk")
	assert.NotRegexp(t, `zeroshard/(pretrained|ops|internal/(model|data|train))`, engine)
	examples := list("-f", "{{.Imports}}", "../examples/...")
	require.Contains(t, examples, "zeroshard/pretrained")
	assert.NotContains(t, examples, "/internal/")
}
