package update

import (
	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// AverageState names the moving average of a tensor's weights, which follows its rule's own kinds of state. So it is sharded,
// offloaded and saved as they are, and updated while its chunk is at hand.
const AverageState = "weight_average"

// Averages reports whether trained tensors of a kind have a moving average.
func (s *Stepper) Averages(kind chunk.Kind) bool { return s.Average > 0 && kind == chunk.Dense }

// averaged returns a rule followed by average += (1 - decay)·(master - average), which starts as the first update's result.
func averaged(rule func(Args) error, decay float64) func(Args) error {
	return func(a Args) error {
		own := len(a.State) - 1
		average, share := a.State[own], float32(1-decay)
		if a.State = a.State[:own]; a.Step == 1 {
			share = 1 // State starts at zero.
		}
		err := rule(a)
		compute.Launch(a.On, compute.Map{Func: compute.MapLerp, Dst: average, A: average, B: a.Master, Alpha: share})
		return err
	}
}
