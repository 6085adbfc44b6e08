package cpu

import "testing"

func TestPoolingTwins(t *testing.T) {
	type loop = func([]float32, []int32, []float32, int32)
	for n := range 35 {
		for _, twins := range [][2]loop{{raise, raiseGo}, {addAt, addAtGo}} {
			compareTwins(t, twins[0], twins[1], []draw{whole, awkward}, func(run loop, b *bench) {
				places := make([]int32, n+guardLength)
				for i := range places {
					places[i] = b.random.Int32N(3)
				}
				run(b.operand(n), places[:n], b.operand(n), 2)
				for _, place := range places {
					b.keep(float32(place))
				}
			})
		}
	}
}
