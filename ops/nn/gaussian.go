package nn

import (
	"math/rand/v2"

	"github.com/zeroshard/zeroshard/internal/random"
	"github.com/zeroshard/zeroshard/zero"
)

// gaussian is [Uniform] for values that are normally distributed around zero.
func gaussian(name string, seed uint64, deviation float64, shape ...int) zero.Spec {
	const room = 256 // places of the stream for each value. Nearly all values take one, and few take more than three
	stream := random.New(seed, name)
	return zero.Spec{Name: name, Shape: shape, Init: func(dst []float32, offset int) error {
		at := &cursor{stream: stream}
		draws := rand.New(at)
		for i := range dst {
			at.place = uint64(offset+i) * room
			dst[i] = float32(deviation * draws.NormFloat64())
		}
		return nil
	}}
}

// A cursor reads a stream in order, from any place.
type cursor struct {
	stream random.Stream
	place  uint64
}

func (c *cursor) Uint64() uint64 {
	c.place++
	return c.stream.Bits(c.place)
}
