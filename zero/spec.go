package zero

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/check"
)

// A Spec describes one parameter. List specs in the order that the forward pass uses them, and a tied weight once.
type Spec struct {
	// Name is unique among an engine's parameters.
	Name string
	// Shape may be empty, for a scalar. The first dimension counts rows.
	Shape []int
	// Frozen parameters have no gradient, no master and no optimizer state.
	Frozen bool
	// Group names the parameter's rule in Config.Groups. Empty means Config.Rule.
	Group string
	// Precision overrides Config.Precision, unless it is zero.
	Precision device.DType
	// Init fills dst with the initial values from the given element on. A rank asks only for pieces of its own
	// shards, so the values must depend on nothing but their position. It must not call an engine of the same
	// group. Nil means zeros.
	Init func(dst []float32, offset int) error
}

// maxElements limits all of an engine's parameters together: 17 trillion, so that no count of bytes overflows.
const maxElements = 1 << 44

func (s *settings) addSpecs(specs []Spec, faults *check.Faults) {
	faults.That(len(specs) > 0, "the number of parameters", 0, "1 or more")
	named, total := map[string]bool{}, 0
	for i, spec := range specs {
		spec.Shape = slices.Clone(spec.Shape)
		spec.Precision = cmp.Or(spec.Precision, s.Precision)
		s.specs = append(s.specs, spec)

		var own check.Faults
		own.That(spec.Name != "" && !named[spec.Name], "Name", fmt.Sprintf("%q", spec.Name), "unique and not empty")
		own.That(spec.Precision == s.Precision || spec.Precision.IsFloat(), "Precision", spec.Precision, "float32, bfloat16 or float16")
		if _, ruled := s.rules[spec.Group]; !ruled && !spec.Frozen {
			own.That(spec.Group == "", "Group", fmt.Sprintf("%q", spec.Group), "a key of Config.Groups")
			own.That(spec.Group != "", "Config.Rule", nil, "set for a parameter in no group")
		}
		n, ok := countElements(spec.Shape)
		total += n
		own.That(ok && total <= maxElements, "Shape", spec.Shape, "free of negative sizes, with at most 2^44 elements in all parameters")
		faults.Nested(fmt.Sprintf("parameter %d (%q)", i, spec.Name), own.Err())
		named[spec.Name] = true
	}
}

func countElements(shape []int) (n int, ok bool) {
	n = 1
	for _, d := range shape {
		if d < 0 || d > 0 && n > maxElements/d {
			return 0, false
		}
		n *= d
	}
	return n, true
}
