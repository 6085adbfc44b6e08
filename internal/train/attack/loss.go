package attack

import (
	"cmp"
	"math"
	"slices"
)

// A loss is what a search raises. It returns its value at one image's logits, and replaces those with its gradient.
type loss func(logits []float32) float64

func crossEntropy(label int) loss {
	return func(z []float32) float64 {
		var others float64 // Summed without the label's share, it is not lost beside that when the model is sure.
		top, own := float64(slices.Max(z)), float64(z[label])
		for i, logit := range z {
			if z[i] = float32(math.Exp(float64(logit) - top)); i != label {
				others += float64(z[i])
			}
		}
		sum := others + float64(z[label])
		z[label] = float32(-others)
		for i := range z {
			z[i] /= float32(sum)
		}
		return math.Log1p(others * math.Exp(top-own))
	}
}

// targetedDLR is the difference of logits ratio, which no shift or scaling of the logits changes:
//
//	(z[target] − z[label]) / (z₁ − (z₃ + z₄)/2), where z₁ ≥ z₂ ≥ … are the logits in order
//
// With fewer than four classes it is the difference alone.
func targetedDLR(label, target int) loss {
	return func(z []float32) float64 {
		difference, spread, top := float64(z[target])-float64(z[label]), 1.0, greatest(z, 4)
		if len(top) == 4 {
			spread = float64(z[top[0]]) - (float64(z[top[2]])+float64(z[top[3]]))/2 + 1e-12
		}
		clear(z)
		z[target], z[label] = float32(1/spread), float32(-1/spread)
		if bySpread := float32(-difference / spread / spread); len(top) == 4 {
			z[top[0]] += bySpread
			z[top[2]] -= bySpread / 2
			z[top[3]] -= bySpread / 2
		}
		return difference / spread
	}
}

// margin is how far the likeliest other class is above the label. It has no use for a gradient, and gives none.
func margin(label int) loss {
	return func(z []float32) float64 {
		own := z[label]
		z[label] = float32(math.Inf(-1))
		return float64(slices.Max(z)) - float64(own)
	}
}

// greatest returns the places of the n greatest values, from the top.
func greatest(values []float32, n int) []int {
	top := make([]int, 0, n+1)
	for i, v := range values {
		at, _ := slices.BinarySearchFunc(top, v, func(j int, v float32) int { return cmp.Or(cmp.Compare(v, values[j]), -1) })
		top = slices.Insert(top, at, i)
		top = top[:min(len(top), n)]
	}
	return top
}
