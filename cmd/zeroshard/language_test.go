package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/zero"
)

// This file is the harness for language models.

const (
	tinyModels    = "../../internal/model/lm/testdata"
	tinyTokenizer = "../../internal/model/tokenizer/testdata/bytelevel"
)

// tinyModel returns a folder with one of the tiny models, and a tokenizer that fits them all.
func tinyModel(t *testing.T, name string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(tinyModels, name))))
	require.NoError(t, os.CopyFS(dir, os.DirFS(tinyTokenizer)))
	return dir
}

// tinyAdapter returns a folder with the adapter that peft made for a tiny model, and the model's folder.
func tinyAdapter(t *testing.T, name string) (dir, base string) {
	t.Helper()
	base = tinyModel(t, name)
	quoted, err := json.Marshal(base)
	require.NoError(t, err)
	return damagedCopy(t, filepath.Join(tinyModels, name+"-lora"), replace("adapter_config.json", `"../`+name+`"`, string(quoted))), base
}

// unweighted returns a folder with all of a model but its weights, and their specs.
func unweighted(t *testing.T, config string) (dir string, specs []zero.Spec) {
	t.Helper()
	dir = filepath.Dir(saved(t, "config.json", config))
	require.NoError(t, os.CopyFS(dir, os.DirFS(tinyTokenizer)))
	parsed, err := lm.ParseConfig([]byte(config))
	require.NoError(t, err)
	net, err := lm.New(parsed, lm.Options{})
	require.NoError(t, err)
	return dir, net.Specs(0)
}

// A tiny model fits in what any budget allows for reading the data. These do not: the first when all of it is trained,
// and the second even when it is frozen.
const (
	widerGPT2  = `{"model_type": "gpt2", "vocab_size": 300, "n_embd": 256, "n_head": 4, "n_layer": 3, "n_positions": 64}`
	widerLlama = `{"model_type": "llama", "vocab_size": 300, "hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 3,
		"num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 64}`
)

const llama70B = `{"model_type": "llama", "vocab_size": 128256, "hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80,
	"num_attention_heads": 64, "num_key_value_heads": 8, "max_position_embeddings": 8192}`

// generated returns the folder of a model with random weights.
func generated(t *testing.T, config string) string {
	t.Helper()
	dir, specs := unweighted(t, config)
	noise, draws := make([]float32, 9973), rand.New(rand.NewPCG(1, 2))
	for i := range noise {
		noise[i] = float32(draws.NormFloat64()) / 10
	}
	var tensors []safetensors.Tensor
	for _, spec := range specs {
		tensors = append(tensors, safetensors.Tensor{Name: spec.Name, Shape: spec.Shape, ReadRows: func(dst []float32, _, _ int) error {
			for len(dst) > 0 {
				dst = dst[copy(dst, noise[draws.IntN(len(noise)):]):]
			}
			return nil
		}})
	}
	file, err := os.Create(filepath.Join(dir, "model.safetensors"))
	require.NoError(t, err)
	require.NoError(t, safetensors.Write(file, tensors))
	require.NoError(t, file.Close())
	return dir
}

// saved returns the path of a new file.
func saved(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	writeFile(t, path, content)
	return path
}

// phrases returns a source of phrases, of varying length.
func phrases(seed uint64) func() string {
	words, draws := strings.Fields("the rain in Spain stays on the plain café 雨 and it"), rand.New(rand.NewPCG(seed, 0))
	return func() string {
		first := draws.IntN(len(words) - 4)
		return strings.Join(words[first:first+1+draws.IntN(5)], " ")
	}
}

func lines(n int, line func() string) string {
	var text strings.Builder
	for range n {
		_, _ = io.WriteString(&text, line()+"\n")
	}
	return text.String()
}

func prose(seed uint64, n int) string { return lines(n, phrases(seed)) }

func completions(seed uint64, n int) string {
	phrase := phrases(seed)
	return lines(n, func() string { return fmt.Sprintf(`{"prompt": "%s?", "completion": " %s"}`, phrase(), phrase()) })
}

func conversations(seed uint64, n int) string {
	phrase := phrases(seed)
	return lines(n, func() string {
		return fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}, {"role": "assistant", "content": %q}]}`, phrase(), phrase())
	})
}

// tuning returns the arguments for steps of 4 samples of 24 tokens, unless flags say otherwise.
func tuning(model, data, out, flags string, args ...string) []string {
	return append(with("finetune --seq 24 --batch 4 --lr 1e-2", "--model", model, "--data", data, "--out", out), with(flags, args...)...)
}

func tune(t *testing.T, model, data, flags string, args ...string) results {
	t.Helper()
	out := filepath.Join(t.TempDir(), "out")
	printed := succeed(t, tuning(model, data, out, flags, args...))
	r := readRun(t, out)
	r.printed = printed
	return r
}

// tuneAndStop interrupts the run once its weights are saved. Drawing the report would take most of its time.
func tuneAndStop(t *testing.T, model, data, flags string, args ...string) results {
	t.Helper()
	out := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stopOnceSaved := func() {
		if weights, _ := filepath.Glob(filepath.Join(out, "*model.safetensors")); weights != nil {
			cancel()
		}
	}
	var stderr strings.Builder
	run(ctx, tuning(model, data, out, "--eval-data", append([]string{data}, with(flags, args...)...)...), onPrint{"eval_loss", stopOnceSaved}, &stderr)
	require.Contains(t, stderr.String(), "has the weights that were last saved", flags)
	return readUnfinished(t, out)
}

// readRun reads the folder of a finished run on a language model.
func readRun(t *testing.T, dir string) results {
	t.Helper()
	r := readUnfinished(t, dir)
	require.NoError(t, json.Unmarshal([]byte(readFile(t, dir, "summary.json")), &r.summary))
	return r
}

func readUnfinished(t *testing.T, dir string) results {
	t.Helper()
	weights, err := filepath.Glob(filepath.Join(dir, "*model.safetensors"))
	require.NoError(t, err)
	require.Len(t, weights, 1)
	return results{dir: dir, weights: readFile(t, weights[0]), metrics: readMetrics(t, dir)}
}

func (r results) number(field string) float64 { return r.summary[field].(float64) }

func (r results) evalLosses() (losses []float64) {
	for _, evaluation := range r.summary["evaluations"].([]any) {
		losses = append(losses, evaluation.(map[string]any)["eval_loss"].(float64))
	}
	return losses
}
