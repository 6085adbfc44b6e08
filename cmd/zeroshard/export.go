package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/inspect"
)

type exportCommand struct {
	Dir       path   `arg:"" help:"A run's folder, or a checkpoint's."`
	Out       path   `placeholder:"FILE|DIR" help:"The file to write, or a folder for it. Default: model.safetensors in the current folder, or adapter_model.safetensors for a LoRA run."`
	Precision string `placeholder:"TYPE" default:"float32" enum:"float32,bfloat16,float16" help:"What the weights are stored in: float32, bfloat16 or float16. Running statistics stay float32."`
	Overwrite bool   `help:"Replace the file if it is there."`
}

func (c *exportCommand) Run(ctx context.Context, stdout io.Writer) error {
	export, err := inspect.OpenExport(string(c.Dir), train.Precisions[c.Precision])
	if err != nil {
		return err
	}
	defer export.Close()
	out := export.Path(string(cmp.Or(c.Out, ".")))
	size, err := export.WriteFile(ctx, out, c.Overwrite)
	if _, overflow := errors.AsType[*safetensors.OverflowError](err); overflow {
		return fmt.Errorf("%w; choose a --precision with more range", err)
	}
	if err == nil {
		fmt.Fprintf(stdout, "Wrote %s: %s, %s.\n", out, counted(export.Count), train.Bytes(size))
	}
	return err
}
