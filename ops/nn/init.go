package nn

import (
	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/zero"
)

// Uniform describes a parameter whose values start spread evenly between -bound and bound. They depend on the
// seed and the name alone, not on the other parameters or on how the engine shards them.
func Uniform(name string, seed uint64, bound float32, shape ...int) zero.Spec {
	stream := random.New(seed, name)
	return zero.Spec{Name: name, Shape: shape, Init: func(dst []float32, offset int) error {
		stream.Uniform(dst, offset, -bound, bound)
		return nil
	}}
}

// Normal is [Uniform] for values that are normally distributed around zero.
func Normal(name string, seed uint64, deviation float32, shape ...int) zero.Spec {
	stream := random.New(seed, name)
	return zero.Spec{Name: name, Shape: shape, Init: func(dst []float32, offset int) error {
		stream.Normal(dst, offset, float64(deviation))
		return nil
	}}
}

// Constant describes a parameter whose values all start the same.
func Constant(name string, value float32, shape ...int) zero.Spec {
	return zero.Spec{Name: name, Shape: shape, Init: func(dst []float32, _ int) error {
		for i := range dst {
			dst[i] = value
		}
		return nil
	}}
}
