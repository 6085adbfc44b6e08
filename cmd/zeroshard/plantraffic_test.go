package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

// deepGPT2 has more chunks than stage 3 keeps gathered, as any real model has.
const deepGPT2 = `{"model_type": "gpt2", "vocab_size": 300, "n_embd": 64, "n_head": 4, "n_layer": 12, "n_positions": 8}`

func TestPlanAgreesWithTheBytesSent(t *testing.T) {
	t.Parallel()
	model, data := generated(t, deepGPT2), saved(t, "a.txt", prose(1, 10))
	for _, flags := range []string{
		"--ranks 2 --stage 1 --accumulate 2", "--ranks 2 --stage 2 --accumulate 2", "--ranks 2 --stage 3",
		"--ranks 3 --stage 1", "--ranks 3 --stage 2 --precision bfloat16", "--ranks 3 --stage 3 --accumulate 2",
	} {
		flags = fmt.Sprint("--seq 8 --batch 1 --memory 1GiB ", flags)
		sent := tuneAndStop(t, model, data, flags+" --steps 1").metrics[0]["sent_bytes"]
		// Ranks also agree on what comes next, and the chunks where backward begins are gathered only once.
		assert.InEpsilon(t, planOf(t, model, flags).Network, sent, 0.05, flags)
	}
}
