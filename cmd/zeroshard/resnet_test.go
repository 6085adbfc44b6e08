//go:build !race

// The race detector makes a step of 11 million parameters take many seconds.

package main

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const smallResNet = "--model resnet18 --size 32 --epochs 1 --optimizer sgd --momentum 0 --schedule constant "

// tensor returns the bytes of one of a run's saved tensors.
func (r results) tensor(t *testing.T, name string) string {
	t.Helper()
	start := 8 + int(binary.LittleEndian.Uint64([]byte(r.weights[:8])))
	var header map[string]struct {
		Offsets [2]int `json:"data_offsets"`
	}
	require.NoError(t, json.Unmarshal([]byte(r.weights[8:start]), &header))
	require.Contains(t, header, name)
	return r.weights[start+header[name].Offsets[0] : start+header[name].Offsets[1]]
}

func (r results) batchesTracked(t *testing.T) int {
	t.Helper()
	return int(binary.LittleEndian.Uint64([]byte(r.tensor(t, "layer4.1.bn2.num_batches_tracked"))))
}

// The second step has three images, all on the first of two ranks.
func TestAResNetTrainsAlikeOnAnyRanksAndBudget(t *testing.T) {
	t.Parallel()
	data := shades(t, 5, "dark", "grey", "light")
	const flags = smallResNet + "--lr 1e-4 --alpha 0 --eval-samples 1 " // A step of the attack would turn rounding into signs.
	one, two := trainUnscored(t, data, flags+"--ranks 1 --batch 12"), trainUnscored(t, data, flags)
	for _, field := range []string{"loss", "grad_norm"} {
		assert.InEpsilonSlice(t, one.column(field), two.column(field), 1e-3, field)
	}
	assert.Equal(t, 4, two.batchesTracked(t), "the attack moves the statistics too")

	least := leastKiB(t, training(data, t.TempDir(), flags, nil))
	tight := trainOn(t, data, fmt.Sprint(flags, "--memory ", least, "KiB"))
	assert.True(t, tight.sameBits(two))
	assert.Positive(t, tight.summary["disk_written_bytes"])
	assert.Contains(t, tight.summary, "pgd_accuracy", "a budget that trains also scores")
	assert.Subset(t, tight.summary["settings"], map[string]any{"augment": []any{"crop", "flip"}, "attack_mode": "train", "classes": 3.0})
}

func TestOnlyATrainingPassMovesTheStatistics(t *testing.T) {
	t.Parallel()
	data := shades(t, 2, "dark", "light")
	frozen := trainUnscored(t, data, smallResNet+"--ranks 1 --attack-mode frozen --early-stop")
	assert.Equal(t, 1, frozen.batchesTracked(t))

	// The second step has one image, and so one value for each channel of the last BatchNorm.
	eval := trainUnscored(t, data, smallResNet+"--ranks 1 --batch 3 --attack-mode eval")
	assert.Equal(t, []any{false, false}, eval.column("skipped"))
	assert.Equal(t, 1, eval.batchesTracked(t))

	out := t.TempDir()
	printed := succeed(t, training(data, out, smallResNet+"--ranks 1 --classes 5 --method none --eval-samples 0", with("--weights", filepath.Join(eval.dir, "model.safetensors"))))
	tuned := readRun(t, out)
	assert.Contains(t, printed, "a new head for 5")
	assert.Equal(t, 2, tuned.batchesTracked(t))
	assert.Len(t, tuned.tensor(t, "fc.bias"), 5*4)
	assert.Equal(t, []any{5e-3, 1e-4}, []any{eval.metrics[0]["lr"], tuned.metrics[0]["lr"]}, "the rate is lower for pretrained weights")
	assert.Subset(t, tuned.summary["settings"], map[string]any{"lr": 1e-4})
}

func TestAResumedResNetKeepsItsRunningStatistics(t *testing.T) {
	t.Parallel()
	c, out := attacking(shades(t, 2, "dark", "light"), smallResNet+"--batch 1 --attack-mode eval --eval-samples 1"), t.TempDir()
	c.unfinished(t, out, "--steps 1 --resume")
	resumed := c.unfinished(t, out, "--resume")
	assertSameSteps(t, c.unfinished(t, t.TempDir(), ""), resumed)
	assert.Equal(t, 2, resumed.batchesTracked(t))
}
