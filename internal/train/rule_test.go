package train

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

func TestUnknownOptimizerIsNoOther(t *testing.T) {
	for name, want := range map[string]optim.Rule{"adamw": optim.AdamW{}, "adam": optim.Adam{}, "sgd": optim.SGD{}} {
		assert.IsType(t, want, Settings{Optimizer: name}.Rule())
	}
	_, err := zero.Measure([]zero.Spec{{Name: "w"}}, zero.Config{Rule: Settings{Optimizer: "lion"}.Rule()}, 1)
	assert.ErrorContains(t, err, "Config.Rule is <nil>")
}
