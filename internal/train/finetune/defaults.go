package finetune

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/zeroshard/zeroshard/internal/data/corpus"
	"github.com/zeroshard/zeroshard/internal/train"
)

// FullLR is the default rate of a run with no adapter. docs/finetune.md has the measurements behind an adapter's.
const FullLR = 1e-4

// MaxAdapterLR bounds the default rate of an adapter, on models and at ranks below those that were measured.
const MaxAdapterLR = 3e-3

// adapterLR falls with the model's width, and with the alpha that scales the adapter's output by alpha/rank.
func adapterLR(width int, alpha float64) float64 {
	lr := min(0.8/float64(width)*math.Sqrt(16/alpha), MaxAdapterLR)
	lr, _ = strconv.ParseFloat(fmt.Sprintf("%.2g", lr), 64) // What is printed is then exact.
	return lr
}

// AdapterEpochs gives a small set enough steps to learn from, but stops before it is learnt by heart, as documents soon are.
func AdapterEpochs(kind corpus.Kind, stepsPerEpoch int) int {
	const leastSteps = 30
	mostEpochs := 10
	if kind == corpus.Documents {
		mostEpochs = 3
	}
	return min((leastSteps+stepsPerEpoch-1)/stepsPerEpoch, mostEpochs)
}

// chooseDefaults fills in the settings that depend on the model and the data, and says what it chose for an adapter.
func (j *job) chooseDefaults() {
	s, lora := &j.settings, j.model.LoRA
	if lora == nil {
		s.LR, s.Schedule, s.Epochs = cmp.Or(s.LR, FullLR), cmp.Or(s.Schedule, "constant"), cmp.Or(s.Epochs, 1)
		return
	}
	var chosen []string
	choose(&chosen, "--lr", &s.LR, adapterLR(j.model.Config.Width(), lora.PlainAlpha()))
	choose(&chosen, "--schedule", &s.Schedule, "linear")
	choose(&chosen, "--epochs", &s.Epochs, AdapterEpochs(j.data.Stats().Kind, s.Plan(j.data.Len(), train.Position{}).StepsPerEpoch))
	if chosen != nil {
		j.progress.Note("Chosen for this adapter and data: " + strings.Join(chosen, " "))
	}
}

// choose gives a value to a setting that has none, and lists it as a flag.
func choose[T comparable](chosen *[]string, flag string, setting *T, value T) {
	if *setting == *new(T) {
		*setting, *chosen = value, append(*chosen, fmt.Sprint(flag, " ", value))
	}
}

// evalEvery returns the steps between evaluations, or 0 if there are none.
func (j *job) evalEvery() int {
	if j.held == nil || j.settings.EvalEvery > 0 {
		return j.settings.EvalEvery
	}
	share := float64(j.held.Stats().Tokens) / float64(j.data.Stats().Tokens)
	plan := j.run.PlanFor(j.data.Len())
	if j.settings.KeepBest { // which needs something to choose from, even in a trial that --steps cuts short
		return plan.EvalEvery(plan.Steps, share)
	}
	return plan.EvalEvery(j.settings.Epochs*plan.StepsPerEpoch, share)
}
