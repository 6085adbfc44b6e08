package inspect

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// checkpointWeights are a checkpoint as a [source].
type checkpointWeights struct {
	from      *Checkpoint
	precision device.DType
	layout    weights.Layout // in the order of writing
	places    map[string]int // of the parameters in the manifest
}

// Export lays the weights out as the trainer that saved them would, or else all under their own names. They take the
// given precision, but for buffers, which are float32, and counters.
func (c *Checkpoint) Export(precision device.DType) (*Export, error) {
	run, err := c.Run()
	if err != nil {
		return nil, err
	}
	e := &checkpointWeights{from: c, precision: precision, places: map[string]int{}}
	var names []string
	for i, p := range c.Params {
		e.places[p.Name], names = i, append(names, p.Name)
	}
	if e.layout = (weights.Naming{}).Layout(rundir.Weights, names); run != nil {
		e.layout = run.Weights
	}
	if err := e.check(); err != nil {
		return nil, fmt.Errorf("the checkpoint in %s does not agree with its trainer's list of weights: %w", c.Dir, err)
	}
	slices.SortStableFunc(e.layout.Tensors, func(a, b weights.Tensor) int { return cmp.Compare(e.width(b), e.width(a)) })
	return &Export{e}, nil
}

func (e *checkpointWeights) check() error {
	listed := make([]bool, len(e.places))
	for _, t := range e.layout.Tensors {
		i, ok := e.places[t.Param]
		switch {
		case !ok:
			return fmt.Errorf("it has no parameter %.80q", t.Param)
		case listed[i]:
			return fmt.Errorf("%.80q is listed twice", t.Param)
		case t.Counter && e.from.Params[i].Len() != 1:
			return fmt.Errorf("%.80q is not one number", t.Param)
		}
		listed[i] = true
	}
	return nil
}

// Name is always one of ours, whatever the checkpoint says.
func (e *checkpointWeights) Name() string {
	if e.layout.File == rundir.AdapterWeights {
		return rundir.AdapterWeights
	}
	return rundir.Weights
}

func (e *checkpointWeights) Count() (count Count) {
	for _, t := range e.layout.Tensors {
		count = count.with(e.param(t.Param))
	}
	return count
}

// Write passes on only pieces that have passed their checksums.
func (e *checkpointWeights) Write(ctx context.Context, w io.Writer) error {
	var spans []checkpoint.Span
	for _, t := range e.layout.Tensors {
		spans = append(spans, checkpoint.Span{Param: e.places[t.Param], Hi: e.param(t.Param).Len()})
	}
	stream, err := e.from.Read(spans, 0)
	if err != nil {
		return err
	}
	defer stream.Close()
	next := func(dst []float32, _, _ int) error {
		return cmp.Or(context.Cause(ctx), stream.Next(device.Floats(dst)))
	}
	return e.layout.Write(w, func(param string) (safetensors.Tensor, error) {
		return safetensors.Tensor{Shape: e.param(param).Shape, DType: e.dtype(param), Flat: true, ReadRows: next}, nil
	})
}

func (e *checkpointWeights) Close() { e.from.Close() }

func (e *checkpointWeights) protect(path string) error {
	if sameFile(filepath.Dir(path), e.from.Dir) && filepath.Ext(path) != filepath.Ext(e.Name()) {
		return fmt.Errorf("%s may be part of the checkpoint; choose another --out", path)
	}
	return nil
}

func (e *checkpointWeights) param(name string) checkpoint.Param { return e.from.Params[e.places[name]] }

func (e *checkpointWeights) dtype(param string) device.DType {
	if e.param(param).Kind == buffer {
		return device.Float32
	}
	return e.precision
}

// width is the bytes of an element in the file. With the widest first, every tensor is aligned.
func (e *checkpointWeights) width(t weights.Tensor) int {
	if t.Counter {
		return 8
	}
	return e.dtype(t.Param).Size()
}
