// Package weights moves a model's weights between an engine and safetensors files, a piece at a time.
package weights

import (
	"context"
	"fmt"
	"io"
	"math"

	"github.com/zeroshard/zeroshard/internal/safetensors"
	"github.com/zeroshard/zeroshard/zero"
)

// A Naming relates a model's parameters to the tensors in its files. The zero Naming stores each under its own name.
type Naming struct {
	// Stored returns the name of a parameter's tensor. Nil means the parameter's own.
	Stored func(param string) string
	// Ignored reports whether a stored tensor that is no parameter, such as a mask, may be left unread. Nil means none.
	Ignored func(stored string) bool
}

func (n Naming) stored(param string) string {
	if n.Stored == nil {
		return param
	}
	return n.Stored(param)
}

// InitFrom makes specs take their initial values from a folder, which must hold their tensors and no others but
// ignored ones, and stay open until the engine is made. A value that is not finite fails the engine then.
// Errors name the file.
func InitFrom(folder *safetensors.Folder, specs []zero.Spec, naming Naming) error {
	wanted := map[string]bool{}
	for i, spec := range specs {
		name := naming.stored(spec.Name)
		read, err := folder.Floats(name, spec.Shape)
		if err != nil {
			return err
		}
		wanted[name] = true
		specs[i].Init = func(dst []float32, offset int) error {
			err := read(dst, offset)
			if err == nil && !finite(dst) {
				err = fmt.Errorf("%s: tensor %q holds a value that is not finite; use weights from a run that did not diverge", folder.Path(name), name)
			}
			return err
		}
	}
	for _, name := range folder.Names() {
		if !wanted[name] && (naming.Ignored == nil || !naming.Ignored(name)) {
			return fmt.Errorf("%s: it has a tensor %q that the model lacks", folder.Path(name), name)
		}
	}
	return nil
}

func finite(values []float32) bool {
	const exponent = 0x7f800000
	for _, v := range values {
		if math.Float32bits(v)&exponent == exponent {
			return false
		}
	}
	return true
}

// Write writes the master weights of some or all of an engine's parameters, as one file. One rank calls it, while the
// others wait in any call of the engine.
func Write(ctx context.Context, w io.Writer, params []*zero.Param, naming Naming) error {
	var tensors []safetensors.Tensor
	for _, param := range params {
		readRows := func(dst []float32, lo, hi int) error { return param.Rows(lo, hi).ReadMaster(ctx, dst) }
		tensors = append(tensors, safetensors.Tensor{Name: naming.stored(param.Name()), Shape: param.Shape(), ReadRows: readRows})
	}
	return safetensors.Write(w, tensors)
}
