package inspect

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/engine/update"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// checkpointWeights are those that a checkpoint holds.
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
	if run == nil && len(c.Omitted) > 0 {
		return nil, fmt.Errorf("the checkpoint in %s is not the whole model: it leaves %q in %.200q", c.Dir, c.Omitted[0].Name, c.Omitted[0].Source)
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
	export := &Export{Name: rundir.Weights, Write: e.Write, Close: c.Close, protect: e.protect}
	if e.layout.File == rundir.AdapterWeights { // The name is always one of ours, whatever the checkpoint says.
		export.Name = rundir.AdapterWeights
	}
	for _, t := range e.layout.Tensors {
		export.Count = export.Count.with(e.param(t.Param))
	}
	return export, nil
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

// Write passes on only pieces that have passed their checksums.
func (e *checkpointWeights) Write(ctx context.Context, w io.Writer) error {
	var spans []checkpoint.Span
	for _, t := range e.layout.Tensors {
		param := e.param(t.Param)
		span := checkpoint.Span{Param: e.places[t.Param], Hi: param.Len()}
		if e.layout.Average && param.Updates > 0 {
			span.Plane = 1 + slices.Index(param.State, update.AverageState)
		}
		spans = append(spans, span)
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

func (e *checkpointWeights) protect(path string) error {
	if sameFile(filepath.Dir(path), e.from.Dir) && filepath.Ext(path) != filepath.Ext(rundir.Weights) {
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

// results are the weights that a run wrote, in the order of writing.
type results struct {
	path    string
	file    *safetensors.Folder
	tensors []safetensors.Tensor
	counts  []safetensors.Count
}

func exportResults(path string, precision device.DType) (*Export, error) {
	file, err := safetensors.OpenFile(path)
	if err != nil {
		return nil, err
	}
	r := &results{path: path, file: file}
	export := &Export{Name: filepath.Base(path), Write: r.Write, protect: r.protect}
	export.Close = func() { _ = file.Close() } // It was only read.
	for _, name := range file.Names() {
		if err := r.add(name, precision); err != nil {
			export.Close()
			return nil, err
		}
	}
	slices.SortStableFunc(r.tensors, func(a, b safetensors.Tensor) int { return cmp.Compare(b.DType.Size(), a.DType.Size()) })
	export.Count = Count{int64(len(r.counts) + len(r.tensors)), int64(len(r.counts))}
	for _, t := range r.tensors {
		export.Count.Values += int64(safetensors.Elements(t.Shape))
	}
	return export, nil
}

func (r *results) add(name string, precision device.DType) error {
	if n, ok, err := r.file.Count(name); ok || err != nil {
		r.counts = append(r.counts, safetensors.Count{Name: name, Value: n})
		return err
	}
	t := safetensors.Tensor{Name: name, DType: precision, Flat: true}
	if strings.HasSuffix(name, ".running_mean") || strings.HasSuffix(name, ".running_var") {
		t.DType = device.Float32
	}
	for _, n := range r.file.Shape(name) {
		t.Shape = append(t.Shape, int(n))
	}
	read, err := r.file.Floats(name, t.Shape)
	t.ReadRows = func(dst []float32, lo, _ int) error { return read(dst, lo) }
	r.tensors = append(r.tensors, t)
	return err
}

func (r *results) Write(ctx context.Context, w io.Writer) error {
	tensors := slices.Clone(r.tensors)
	for i, t := range r.tensors {
		tensors[i].ReadRows = func(dst []float32, lo, hi int) error { return cmp.Or(context.Cause(ctx), t.ReadRows(dst, lo, hi)) }
	}
	return safetensors.Write(w, tensors, r.counts...)
}

func (r *results) protect(path string) error {
	if sameFile(path, r.path) {
		return fmt.Errorf("%s is the only copy of the run's weights; choose another --out", path)
	}
	return nil
}
