package ops

import (
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/random"
)

// Dropout zeroes each element with probability p, and divides the others by 1-p. Which are zeroed depends only on
// the seed and their positions, so no mask is saved, and each use needs a seed of its own. With p = 0 it makes no copy.
func (x *Tensor) Dropout(p float32, seed uint64) *Tensor {
	const name = "dropout"
	if !(0 <= p && p <= 1) {
		return x.tape.failf(name, "the probability is %v, and must be from 0 to 1", p)
	}
	if p == 0 {
		return elementwise(name, []*Tensor{x}, nil, Rule{For: []int{0}})
	}
	draws := random.New(seed, name)
	return elementwise(name, []*Tensor{x}, launch(func(c Call) compute.Dropout {
		return compute.Dropout{Dst: c.Out, Src: c.In[0], P: p, Draws: draws}
	}), Rule{For: []int{0}, Run: launch(func(c Call) compute.Dropout {
		return compute.Dropout{Dst: c.DIn[0], Src: c.DOut, P: p, Draws: draws}
	})})
}
