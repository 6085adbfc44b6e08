package optim

import (
	"math"
	"slices"
)

// A Schedule returns the factor on every rule's LR, given the number of steps taken so far: 0 for the first
// step, as in PyTorch's LambdaLR. A skipped step is not counted. The nil Schedule is constant.
type Schedule func(step int) float64

// Constant keeps the rate as it is.
func Constant() Schedule { return func(int) float64 { return 1 } }

// Cosine falls from 1 to floor along half a cosine, in the given number of steps, and stays there.
func Cosine(steps int, floor float64) Schedule {
	return func(step int) float64 {
		return floor + (1-floor)*(1+math.Cos(math.Pi*progress(step, steps)))/2
	}
}

// Linear falls from 1 to floor in a straight line, in the given number of steps, and stays there.
func Linear(steps int, floor float64) Schedule {
	return func(step int) float64 { return floor + (1-floor)*(1-progress(step, steps)) }
}

// Warmup rises from 0 to 1 in a straight line, in the given number of steps, and then starts on rest.
// Warmup(w, Cosine(n-w, 0)) is get_cosine_schedule_with_warmup(w, n) of transformers.
func Warmup(steps int, rest Schedule) Schedule {
	return func(step int) float64 {
		switch {
		case step < steps:
			return progress(step, steps)
		case rest == nil:
			return 1
		}
		return rest(step - steps)
	}
}

// Cyclic rises from floor to 1 in up steps, falls back in down steps, and repeats: PyTorch's triangular CyclicLR.
func Cyclic(up, down int, floor float64) Schedule {
	return func(step int) float64 {
		step %= max(up+down, 1)
		if step < up {
			return floor + (1-floor)*progress(step, up)
		}
		return Linear(down, floor)(step - up)
	}
}

// MultiStep multiplies the rate by gamma at each of the milestones.
func MultiStep(gamma float64, milestones ...int) Schedule {
	milestones = slices.Sorted(slices.Values(milestones))
	return func(step int) float64 {
		passed, _ := slices.BinarySearch(milestones, step+1)
		return math.Pow(gamma, float64(passed))
	}
}

// progress goes from 0 to 1 as step goes to steps.
func progress(step, steps int) float64 {
	if step >= steps {
		return 1
	}
	return float64(step) / float64(steps)
}
