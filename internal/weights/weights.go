// Package weights moves a model's weights between an engine and a safetensors file, a piece at a time.
package weights

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"github.com/zeroshard/zeroshard/internal/safetensors"
	"github.com/zeroshard/zeroshard/zero"
)

// InitFrom makes specs take their initial values from a file, which must hold exactly their tensors, and stay
// open until the engine is made. A value that is not finite fails the engine then.
func InitFrom(file *os.File, specs []zero.Spec) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	tensors, err := safetensors.NewReader(file, info.Size())
	if err != nil {
		return err
	}
	wanted := map[string]bool{}
	for i, spec := range specs {
		read, err := tensors.Floats(spec.Name, spec.Shape)
		if err != nil {
			return err
		}
		wanted[spec.Name] = true
		specs[i].Init = func(dst []float32, offset int) error {
			if err := read(dst, offset); err != nil {
				return fmt.Errorf("reading %s: %w", file.Name(), err)
			}
			if slices.ContainsFunc(dst, func(v float32) bool { return math.IsNaN(float64(v)) || math.IsInf(float64(v), 0) }) {
				return fmt.Errorf("%s holds a value that is not finite; use weights from a run that did not diverge", file.Name())
			}
			return nil
		}
	}
	for _, name := range tensors.Names() {
		if !wanted[name] {
			return fmt.Errorf("it has a tensor %q that the model lacks", name)
		}
	}
	return nil
}

// Write writes an engine's master weights. One rank calls it, while the others wait in any call of the engine.
func Write(ctx context.Context, w io.Writer, engine *zero.Engine) error {
	var tensors []safetensors.Tensor
	for _, param := range engine.Params() {
		readRows := func(dst []float32, lo, hi int) error { return param.Rows(lo, hi).ReadMaster(ctx, dst) }
		tensors = append(tensors, safetensors.Tensor{Name: param.Name(), Shape: param.Shape(), ReadRows: readRows})
	}
	return safetensors.Write(w, tensors)
}
