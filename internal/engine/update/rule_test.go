package update_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/engine/update"
	"github.com/zeroshard/zeroshard/optim"
)

func TestBadDampeningIsNamed(t *testing.T) {
	for want, rule := range map[string]optim.SGD{
		"Dampening is NaN, but must be a finite float32":    {Dampening: math.NaN()},
		"Dampening is +Inf, but must be a finite float32":   {Momentum: 0.9, Dampening: math.Inf(1)},
		"Dampening is -1e+39, but must be a finite float32": {Momentum: 0.9, Dampening: -1e39},
		"Dampening is 0.1, but must be 0 for Nesterov":      {Momentum: 0.9, Dampening: 0.1, Nesterov: true},
	} {
		_, err := update.Compile(rule)
		require.EqualError(t, err, want)
	}
}

func TestStateHasPyTorchsNames(t *testing.T) {
	for rule, want := range map[optim.Rule][]string{
		optim.Adam{Eps: 1, Maximize: true}:        {"exp_avg", "exp_avg_sq"},
		optim.Adam{Eps: 1, AMSGrad: true}:         {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"},
		optim.AdamW{Eps: 1, AMSGrad: true}:        {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"},
		optim.SGD{Dampening: 2}:                   nil,
		optim.SGD{Momentum: 0.9, Dampening: -0.5}: {"momentum_buffer"},
	} {
		compiled, err := update.Compile(rule)
		require.NoError(t, err)
		assert.Equal(t, want, compiled.State, compiled.Description)
	}
}
