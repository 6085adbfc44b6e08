package bridge

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/zero"
)

// weightsAt is the path of a safetensors file, of an index of many, or of a model's folder as transformers saves it.
type weightsAt struct{ Path string }

func (w weightsAt) open() (*safetensors.Folder, error) {
	info, err := os.Stat(w.Path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return safetensors.OpenFolder(w.Path, "model")
	}
	if strings.HasSuffix(w.Path, ".json") {
		return safetensors.OpenIndex(w.Path)
	}
	return safetensors.OpenFile(w.Path)
}

type stored struct {
	DType string // as the format names it
	Shape []int64
}

func (*Server) listTensors(at weightsAt) (map[string]stored, error) {
	folder, err := at.open()
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	tensors := map[string]stored{}
	for _, name := range folder.Names() {
		dtype, _ := folder.Raw(name)
		tensors[name] = stored{dtype, folder.Shape(name)}
	}
	return tensors, nil
}

type fetchArgs struct {
	weightsAt
	Tensors map[string]span // by name
}

// fetchTensors copies the bytes of some that are to be whole in memory.
func (*Server) fetchTensors(args fetchArgs) error {
	folder, err := args.open()
	if err != nil {
		return err
	}
	defer folder.Close()
	for name, into := range args.Tensors {
		if folder.Shape(name) == nil {
			return fmt.Errorf("%s: it has no tensor %q", folder.Path(name), name)
		}
		_, data := folder.Raw(name)
		if data.Size() != int64(into.Bytes) {
			return fmt.Errorf("%s: tensor %q has %d bytes, not %d", folder.Path(name), name, data.Size(), into.Bytes)
		}
		if _, err := io.ReadFull(data, into.Address.bytes(into.Bytes)); err != nil {
			return fmt.Errorf("reading %s: %w", folder.Path(name), err)
		}
	}
	return nil
}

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
