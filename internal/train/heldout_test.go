package train

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

func TestNoiseIsNoTurn(t *testing.T) {
	nan := rundir.Float(math.NaN())
	for _, c := range []struct {
		losses []rundir.Float
		best   int
		turned bool
	}{
		{[]rundir.Float{3, 2, 1}, 2, false},
		{[]rundir.Float{3, 2, 2.01}, 1, false},
		{[]rundir.Float{3, 0.002, 0.01}, 1, false},
		{[]rundir.Float{3, 2, 2.5, 2}, 1, false},
		{[]rundir.Float{3, 2, 2.015, 2.03}, 1, true},
		{[]rundir.Float{3, 4, 3.5}, 0, true},
		{[]rundir.Float{3, 2, nan}, 1, true},
		{[]rundir.Float{nan, 2}, 1, false},
	} {
		var all Evaluations
		for step, loss := range c.losses {
			all = append(all, Evaluation{step, loss})
		}
		assert.Equal(t, c.best, all.Best().Step, c.losses)
		assert.Equal(t, c.turned, all.turned(), c.losses)
	}
}

func TestEvaluationsAreFrequentButCheap(t *testing.T) {
	for name, c := range map[string]struct {
		epochs, steps int
		share         float64
		want          int
	}{
		"each epoch":               {10, 0, 0.2, 100},
		"four in one epoch":        {1, 0, 0.1, 25},
		"the ends of three epochs": {3, 0, 0.1, 50},
		"four before --steps":      {1, 20, 0.01, 5},
		"none in a short trial":    {1, 20, 0.2, 40},
		"whole epochs if costly":   {10, 0, 1.2, 300},
		"halfway at any cost":      {10, 0, 50, 500},
	} {
		plan := Settings{Epochs: c.epochs, Steps: c.steps, Ranks: 1, Batch: 1, Accumulate: 1}.Plan(100, Position{})
		assert.Equal(t, c.want, plan.EvalEvery(100*c.epochs, c.share), name)
	}
}
