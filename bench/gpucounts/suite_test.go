package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
)

// The tiny models have as many layers as the real ones, so that they take about as many launches.
func TestTinyModelsMeetTheTargets(t *testing.T) {
	if gputest.Require(t); gputest.OnHardware() {
		t.Skip("only the stand-in counts")
	}
	rows, err := suite{
		gpt2:   tuning{name: "GPT-2", config: "testdata/gpt2-tiny.json", batch: 2, seq: 128},
		llama:  tuning{name: "Llama", config: "testdata/llama-tiny.json", batch: 2, seq: 256},
		resNet: classifying{architecture: "resnet18", batch: 2, side: 32},
		heads:  16 * 4,
	}.count(t.Context())
	require.NoError(t, err)
	for _, r := range rows {
		assert.True(t, r.met(), r)
		assert.Equal(t, r.most > 0, r.count > 0, "nothing was counted: %v", r)
	}
	assert.Greater(t, rows[0].count, rows[0].most*0.8, "most of the gradient should have come down")
}
