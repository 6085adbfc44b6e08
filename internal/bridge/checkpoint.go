package bridge

import (
	"cmp"
	"fmt"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/zero"
)

type checkpointArgs struct {
	Dir     string
	Shared  []byte
	Partial bool
	Tensors []param // weights in Storage that the engine does not have
}

func (args checkpointArgs) tensors() (tensors []zero.Tensor) {
	for _, t := range args.Tensors {
		tensors = append(tensors, zero.Tensor{Name: t.Name, Shape: t.Shape, Values: t.Storage.buffer(t.DType, safetensors.Elements(t.Shape))})
	}
	return tensors
}

func (*Server) readShared(args checkpointArgs) ([]byte, error) {
	extra, err := zero.ReadExtra(args.Dir, 0)
	return extra.Shared, err
}

func (e *engine) save(args checkpointArgs) error {
	if err := e.endPass(); err != nil {
		return err
	}
	return e.SaveWith(ctx, args.Dir, zero.Extra{Shared: args.Shared, Tensors: args.tensors()})
}

// load has rank 0 check every byte first, since Load finds damage only once it has replaced some of the weights.
func (e *engine) load(args checkpointArgs) (err error) {
	_ = e.makeIdle() // Load drops the gradient, and mends an engine that has failed.
	damaged := []float64{0}
	if e.group.Rank() == 0 {
		if err = verify(args.Dir); err != nil {
			damaged[0] = 1
		}
	}
	if err = cmp.Or(err, e.group.Sum(ctx, damaged)); err != nil {
		return err
	}
	if damaged[0] > 0 {
		return fmt.Errorf("rank 0 found the checkpoint in %s damaged", args.Dir)
	}
	_, err = e.LoadWith(ctx, args.Dir, zero.LoadOptions{Partial: args.Partial, Tensors: args.tensors()})
	return err
}

func verify(dir string) error {
	saved, err := checkpoint.Folder{Path: dir}.Open()
	if err != nil {
		return err
	}
	defer saved.Close()
	return saved.Verify(ctx, nil)
}
