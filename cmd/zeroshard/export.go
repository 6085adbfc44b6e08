package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/gguf"
	"github.com/zeroshard/zeroshard/internal/format/narrow"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/inspect"
)

type exportCommand struct {
	Dir       path    `arg:"" help:"A run's folder, or a checkpoint's. With --merge or GGUF, also any language model or adapter, in a folder or on the Hugging Face hub."`
	Out       path    `placeholder:"FILE|DIR" help:"The file to write, or a folder for it; with --merge, the folder. Default: model.safetensors, adapter_model.safetensors, model.gguf or merged/, in the current folder."`
	Format    *string `placeholder:"NAME" enum:"safetensors,gguf" help:"safetensors, or gguf for llama.cpp and Ollama: the merged model with its tokenizer and chat template. Default: gguf if --out ends in .gguf."`
	Merge     bool    `help:"Write a folder that transformers loads by itself: the model with its adapter added in, its tokenizer and its chat template."`
	Precision string  `placeholder:"TYPE" default:"float32" enum:"float32,bfloat16,float16,q8_0" help:"What the weights are stored in: float32, bfloat16, float16, or for GGUF q8_0. Rounding can erase a small adapter. Running statistics stay float32."`
	Modelfile path    `placeholder:"FILE" help:"With GGUF, also write a Modelfile, with which ollama create takes the model and its chat template."`
	ShardSize size    `placeholder:"SIZE" help:"With --merge, the most weights in a file. Default: 5GB."`
	Overwrite bool    `help:"Replace the files, or the folder's model, if they are there."`
}

const defaultShardSize = 5e9

func (c *exportCommand) outIs(suffix string) bool {
	return strings.EqualFold(filepath.Ext(string(c.Out)), suffix)
}

func (c *exportCommand) toGGUF() bool {
	if c.Format == nil {
		return c.outIs(inspect.GGUFSuffix)
	}
	return *c.Format == "gguf"
}

func (c *exportCommand) Validate() error {
	var f faults
	toFolder := c.Merge && !c.toGGUF()
	f.That(c.Precision != "q8_0" || c.toGGUF(), "--format", "safetensors", "gguf for --precision q8_0 to apply")
	f.That(c.Modelfile == "" || c.toGGUF(), "--format", "safetensors", "gguf for --modelfile to apply")
	f.That(c.ShardSize == 0 || toFolder, "--shard-size", "given", "absent, except with --merge to safetensors")
	f.That(!toFolder || !c.outIs(safetensors.Suffix), "--out", c.Out, "a folder for --merge to apply")
	return f.Err()
}

func (c *exportCommand) Run(ctx context.Context, p *progress) error {
	write := c.weights
	if c.Merge || c.toGGUF() {
		write = c.model
	}
	written, err := write(ctx, p)
	if _, overflow := errors.AsType[*narrow.OverflowError](err); overflow {
		return fmt.Errorf("%w; choose a --precision with more range", err)
	}
	if err == nil {
		p.Note(fmt.Sprintf("Wrote %s: %s, %s.", written.Path, counted(written.Count), train.Bytes(written.Bytes)))
	}
	return err
}

// weights writes what a run trained, and no more.
func (c *exportCommand) weights(ctx context.Context, p *progress) (inspect.Written, error) {
	export, err := inspect.OpenExport(string(c.Dir), train.Precisions[c.Precision])
	if err != nil {
		return inspect.Written{}, err
	}
	defer export.Close()
	if export.Note != "" {
		p.Note(export.Note)
	}
	out := export.Path(string(cmp.Or(c.Out, ".")))
	size, err := export.WriteFile(ctx, out, c.Overwrite)
	return inspect.Written{Path: out, Count: export.Count, Bytes: size}, err
}

func (c *exportCommand) model(ctx context.Context, p *progress) (inspect.Written, error) {
	model, err := inspect.OpenModel(ctx, string(c.Dir), p)
	if err != nil {
		return inspect.Written{}, err
	}
	defer model.Close()
	if c.toGGUF() {
		return model.WriteGGUF(ctx, string(cmp.Or(c.Out, ".")), string(c.Modelfile), gguf.Types[c.Precision], c.Overwrite)
	}
	shardBytes := int64(cmp.Or(c.ShardSize, defaultShardSize))
	return model.WriteFolder(ctx, string(cmp.Or(c.Out, "merged")), train.Precisions[c.Precision], shardBytes, c.Overwrite)
}
