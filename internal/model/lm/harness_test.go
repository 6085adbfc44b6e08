package lm_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// expected is what scripts/lm_fixtures.py recorded of a variant.
type expected struct {
	Prompt, Completion []int32
	Rate               float64
	Padded             []padded `json:"batches"`
	Losses, Norms      []float64
}

// A padded is a batch as PyTorch takes it.
type padded struct {
	Rows, Len      int
	Tokens, Labels []int32
}

// packed ends each row at its last label.
func (p padded) packed() (b lm.Batch) {
	for lo := 0; lo < len(p.Tokens); lo += p.Len {
		n := p.Len
		for n > 1 && p.Labels[lo+n-1] == lm.NoLabel {
			n--
		}
		b = lm.Batch{Lengths: append(b.Lengths, n), Tokens: append(b.Tokens, p.Tokens[lo:lo+n]...), Labels: append(b.Labels, p.Labels[lo:lo+n]...)}
	}
	return b
}

// A variant is a model with its weights.
type variant struct {
	*lm.Net
	expected
	Batches []lm.Batch
	specs   []zero.Spec
}

func variants(t *testing.T) (names []string) {
	t.Helper()
	paths, err := filepath.Glob("testdata/*/expected.json")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		names = append(names, filepath.Base(filepath.Dir(path)))
	}
	return names
}

func eachVariant(t *testing.T, test func(t *testing.T, name string)) {
	t.Helper()
	for _, name := range variants(t) {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

func readFile(t testing.TB, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return data
}

func openFolder(t *testing.T, dir, stem string) *safetensors.Folder {
	t.Helper()
	folder, err := safetensors.OpenFolder(dir, stem)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, folder.Close()) })
	return folder
}

func newNet(t *testing.T, dir string, options lm.Options) *lm.Net {
	t.Helper()
	config, err := lm.ParseConfig(readFile(t, dir, "config.json"))
	require.NoError(t, err)
	net, err := lm.New(config, options)
	require.NoError(t, err)
	return net
}

// load reads the folder of a model or of an adapter.
func load(t *testing.T, dir string, options lm.Options) variant {
	t.Helper()
	base := dir
	if data, err := os.ReadFile(filepath.Join(dir, "adapter_config.json")); err == nil {
		adapter, err := lm.ParseAdapterConfig(data)
		require.NoError(t, err)
		if options.LoRA, base = &adapter.LoRA, adapter.Base; !filepath.IsAbs(base) {
			base = filepath.Join(dir, base)
		}
	}
	v := variant{Net: newNet(t, base, options)}
	v.specs = v.Specs(1)
	require.NoError(t, v.InitFrom(v.specs, openFolder(t, base, "model")))
	if base != dir {
		require.NoError(t, v.InitAdapterFrom(v.specs, openFolder(t, dir, "adapter_model")))
	}
	return v
}

func fixture(t *testing.T, name string, options lm.Options) variant {
	t.Helper()
	v := load(t, filepath.Join("testdata", name), options)
	require.NoError(t, json.Unmarshal(readFile(t, "testdata", name, "expected.json"), &v.expected))
	for _, batch := range v.Padded {
		v.Batches = append(v.Batches, batch.packed())
	}
	return v
}

// blank gives the frozen parameters zeros in place of a file.
func blank(specs []zero.Spec) []zero.Spec {
	for i := range specs {
		specs[i].Source = zero.Source{}
	}
	return specs
}

// bind makes an engine of one rank.
func (v variant) bind(t *testing.T, config zero.Config) (*nn.Model, *zero.Engine) {
	t.Helper()
	config.Rule = optim.NewSGD(1)
	engine, err := zero.New(t.Context(), comm.Single(), v.specs, config)
	require.NoError(t, err)
	t.Cleanup(engine.Abort)
	model, err := nn.Bind(engine, v.Layer(lm.Recompute{}))
	require.NoError(t, err)
	return model, engine
}

func newTape(t *testing.T, options ops.Options) *ops.Tape {
	tape := ops.NewTape(t.Context(), options)
	t.Cleanup(tape.Close)
	return tape
}

func labelled(batch lm.Batch) int {
	return len(slices.DeleteFunc(slices.Clone(batch.Labels), func(label int32) bool { return label == lm.NoLabel }))
}

type pass struct {
	Training, RecomputeBlocks, KeepProducts, RecomputeHead bool
	Seed                                                   uint64
}

func (v variant) loss(model *nn.Model, tape *ops.Tape, batch lm.Batch, how pass) *ops.Tensor {
	if !how.Training {
		model = model.In(nn.Evaluation)
	}
	return v.Loss(model.Seeded(how.Seed), tape, batch, lm.Recompute{Blocks: how.RecomputeBlocks, KeepProducts: how.KeepProducts, Head: how.RecomputeHead})
}

// meanLoss evaluates a batch.
func (v variant) meanLoss(t *testing.T, batch lm.Batch, how pass) float64 {
	t.Helper()
	model, _ := v.bind(t, zero.Config{})
	loss, err := v.loss(model, newTape(t, ops.Options{NoGrad: true}), batch, how).Item()
	require.NoError(t, err)
	return loss / float64(labelled(batch))
}

// settings says how to train. Zero is one rank, all in memory, for all the recorded steps.
type settings struct {
	ranks, steps int
	engine       zero.Config
	tape         ops.Options
	pass         pass
}

type outcome struct {
	losses, norms []float64
	weights       []byte
}

// train takes the recorded steps, with each batch's rows shared among the ranks.
func (v variant) train(t *testing.T, s settings) outcome {
	t.Helper()
	ranks, steps := cmp.Or(s.ranks, 1), cmp.Or(s.steps, len(v.Losses))
	s.engine.Rule, s.engine.Clip = optim.NewAdamW(v.Rate), clip.ByNorm(1)
	outcomes := make([]outcome, ranks)
	require.NoError(t, comm.Run(t.Context(), ranks, func(ctx context.Context, group comm.Group) error {
		engine, err := zero.New(ctx, group, v.specs, s.engine)
		if err != nil {
			return err
		}
		defer engine.Abort()
		own := &outcomes[group.Rank()]
		for step := range steps {
			batch, how := v.Batches[step%len(v.Batches)], s.pass
			how.Seed += uint64(step)
			loss, err := v.backward(ctx, engine, share(batch, group.Rank(), ranks), how, s.tape)
			if err != nil {
				return err
			}
			result, err := engine.Step(ctx)
			if err != nil {
				return err
			}
			own.losses, own.norms = append(own.losses, loss/float64(labelled(batch))), append(own.norms, result.GradNorm)
		}
		if group.Rank() == 0 {
			var file bytes.Buffer
			if err := v.Layout().WriteMasters(ctx, &file, engine); err != nil {
				return err
			}
			own.weights = file.Bytes()
		}
		return engine.Close(ctx)
	}))
	for _, other := range outcomes[1:] {
		for step, loss := range other.losses {
			outcomes[0].losses[step] += loss
		}
	}
	return outcomes[0]
}

func share(batch lm.Batch, rank, ranks int) lm.Batch {
	rows, starts := len(batch.Lengths)/ranks, []int{0}
	for i, n := range batch.Lengths {
		starts = append(starts, starts[i]+n)
	}
	lo, hi := starts[rank*rows], starts[(rank+1)*rows]
	return lm.Batch{Lengths: batch.Lengths[rank*rows:][:rows], Tokens: batch.Tokens[lo:hi], Labels: batch.Labels[lo:hi]}
}

func (v variant) backward(ctx context.Context, engine *zero.Engine, batch lm.Batch, how pass, options ops.Options) (float64, error) {
	model, err := nn.Bind(engine, v.Layer(lm.Recompute{}))
	if err != nil {
		return 0, err
	}
	tape := ops.NewTape(ctx, options)
	defer tape.Close()
	loss := v.loss(model, tape, batch, how)
	if _, err := model.Backward(loss, nn.BackwardOptions{Count: new(labelled(batch))}); err != nil {
		return 0, err
	}
	return loss.Item()
}

// save writes a folder with the net's config and the given weights.
func (v variant) save(t *testing.T, weights []byte, base string) string {
	t.Helper()
	var config bytes.Buffer
	require.NoError(t, v.WriteConfig(&config, base, ""))
	dir := t.TempDir()
	weightsName, configName := v.Files()
	require.NoError(t, os.WriteFile(filepath.Join(dir, weightsName), weights, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, configName), config.Bytes(), 0o600))
	return dir
}

// values returns the initial values of every parameter.
func (v variant) values(t *testing.T) map[string][]float32 {
	t.Helper()
	all := map[string][]float32{}
	for _, spec := range v.specs {
		n := 1
		for _, size := range spec.Shape {
			n *= size
		}
		if all[spec.Name] = make([]float32, n); spec.Init != nil {
			require.NoError(t, spec.Init(all[spec.Name], 0))
		}
	}
	return all
}
