package clip

import (
	"fmt"
	"math"
)

// A Rule says how a gradient is limited before the update. The zero Rule leaves it alone.
type Rule struct {
	by    measure
	bound float64
}

type measure string

const (
	byNorm    measure = "norm"
	byInfNorm measure = "infinity norm"
	byValue   measure = "value"
)

// ByNorm scales the gradient so that its Euclidean norm, over all parameters and ranks, is at most bound.
// It is PyTorch's clip_grad_norm_.
func ByNorm(bound float64) Rule { return Rule{byNorm, bound} }

// ByInfNorm scales the gradient so that its largest magnitude is at most bound.
// It is PyTorch's clip_grad_norm_ with norm_type=inf.
func ByInfNorm(bound float64) Rule { return Rule{byInfNorm, bound} }

// ByValue clamps each element of the gradient to [-bound, bound]. It is PyTorch's clip_grad_value_.
func ByValue(bound float64) Rule { return Rule{byValue, bound} }

// Factor returns what a gradient with the given Euclidean norm and largest magnitude is multiplied by:
//
//	min(1, bound / (norm + 1e-6))
func (r Rule) Factor(norm, largest float64) float64 {
	const guard = 1e-6
	switch r.by {
	case byNorm:
		return min(1, r.bound/(norm+guard))
	case byInfNorm:
		return min(1, r.bound/(largest+guard))
	default:
		return 1
	}
}

// Limit returns the magnitude that each element is clamped to, which is infinite unless r clips by value.
func (r Rule) Limit() float64 {
	if r.by == byValue {
		return r.bound
	}
	return math.Inf(1)
}

// Validate reports a bound that is not positive.
func (r Rule) Validate() error {
	if r.by != "" && !(r.bound > 0) {
		return fmt.Errorf("clipping %v needs a bound above 0; leave the rule out to turn clipping off", r)
	}
	return nil
}

// String describes the rule, such as "by norm 1".
func (r Rule) String() string {
	if r.by == "" {
		return "off"
	}
	return fmt.Sprintf("by %s %v", r.by, r.bound)
}
