// Package weights moves a model's weights between an engine and safetensors files, a piece at a time.
package weights

import (
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// A Naming relates a model's parameters to the tensors in its files. The zero Naming stores each under its own name.
type Naming struct {
	// Stored returns the name of a parameter's tensor. Nil means the parameter's own.
	Stored func(param string) string
	// Ignored reports whether a stored tensor that is no parameter, such as a mask, may be left unread. Nil means none.
	Ignored func(stored string) bool
	// Counter reports whether a parameter is a scalar that counts, and is stored as I64. Where a file lacks it, or has it
	// in another type, it keeps its initial value. Nil means none.
	Counter func(param string) bool
}

func (n Naming) counts(param string) bool { return n.Counter != nil && n.Counter(param) }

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
		name, initFrom := naming.stored(spec.Name), initFloats
		if naming.counts(spec.Name) {
			initFrom = initCounter
		}
		if err := initFrom(folder, name, &specs[i]); err != nil {
			return err
		}
		wanted[name] = true
	}
	for _, name := range folder.Names() {
		if !wanted[name] && (naming.Ignored == nil || !naming.Ignored(name)) {
			return fmt.Errorf("%s: it has a tensor %q that the model lacks", folder.Path(name), name)
		}
	}
	return nil
}

func initFloats(folder *safetensors.Folder, name string, spec *zero.Spec) error {
	read, err := folder.Floats(name, spec.Shape)
	if err != nil {
		return err
	}
	spec.Init = func(dst []float32, offset int) error {
		err := read(dst, offset)
		if err == nil && !finite(dst) {
			err = fmt.Errorf("%s: tensor %q holds a value that is not finite; use weights from a run that did not diverge", folder.Path(name), name)
		}
		return err
	}
	return nil
}

func initCounter(folder *safetensors.Folder, name string, spec *zero.Spec) error {
	n, ok, err := folder.Count(name)
	if ok {
		spec.Init = nn.Constant(name, float32(n)).Init
	}
	return err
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
