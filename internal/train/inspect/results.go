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
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// OpenExport returns the export of a folder's checkpoint or, if it has none, of the weights that a run wrote there.
// The caller must Close it.
func OpenExport(dir string, precision device.DType) (*Export, error) {
	if !rundir.HasCheckpoint(dir) && !rundir.Has(dir, checkpoint.ManifestName) {
		for _, name := range []string{rundir.Weights, rundir.AdapterWeights} {
			if rundir.Has(dir, name) {
				return exportResults(filepath.Join(dir, name), precision)
			}
		}
	}
	c, err := Open(dir)
	if err != nil {
		return nil, err
	}
	e, err := c.Export(precision)
	if err != nil {
		c.Close()
	}
	return e, err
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
	for _, name := range file.Names() {
		if err := r.add(name, precision); err != nil {
			r.Close()
			return nil, err
		}
	}
	slices.SortStableFunc(r.tensors, func(a, b safetensors.Tensor) int { return cmp.Compare(b.DType.Size(), a.DType.Size()) })
	return &Export{r}, nil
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

func (r *results) Name() string { return filepath.Base(r.path) }

func (r *results) Count() Count {
	count := Count{int64(len(r.counts) + len(r.tensors)), int64(len(r.counts))}
	for _, t := range r.tensors {
		count.Values += int64(safetensors.Elements(t.Shape))
	}
	return count
}

func (r *results) Write(ctx context.Context, w io.Writer) error {
	tensors := slices.Clone(r.tensors)
	for i, t := range r.tensors {
		tensors[i].ReadRows = func(dst []float32, lo, hi int) error { return cmp.Or(context.Cause(ctx), t.ReadRows(dst, lo, hi)) }
	}
	return safetensors.Write(w, tensors, r.counts...)
}

func (r *results) Close() { _ = r.file.Close() } // It was only read.

func (r *results) protect(path string) error {
	if sameFile(path, r.path) {
		return fmt.Errorf("%s is the only copy of the run's weights; choose another --out", path)
	}
	return nil
}
