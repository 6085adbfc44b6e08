package finetune

import (
	"fmt"
	"path/filepath"

	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// card names the data without its folder, since a card may be published.
func (j *job) card() rundir.Card {
	s, summary := j.settings, j.summary
	base, _ := j.model.Base()
	card := rundir.Card{Base: base, Adapter: j.model.LoRA != nil}
	fact := func(name, format string, args ...any) {
		card.Facts = append(card.Facts, [2]string{name, fmt.Sprintf(format, args...)})
	}
	fact("Data", "%s", filepath.Base(s.Data))
	fact("Size of the data", "%d %s, %d tokens", summary.Data.Rows, summary.Data.Kind, summary.Data.Tokens)
	if card.Adapter {
		fact("LoRA", "rank %d, alpha %g", s.LoRARank, s.LoRAAlpha)
	}
	if s.Quantize != "" {
		fact("Base during training", "quantised to %s", s.Quantize)
	}
	fact("Steps", "%d, of %d samples", summary.Steps, j.run.Plan.StepSamples())
	fact("Optimizer", "%s, peak learning rate %g, %s", s.Optimizer, s.LR, s.Schedule)
	if s.KeepBest {
		fact("Weights", "those of step %d, which had the lowest held-out loss", *summary.KeptStep)
	}
	if summary.EvalLoss != nil {
		fact("Held-out loss", "%.4f, from %.4f", *summary.EvalLoss, summary.Evaluations[0].Loss)
	}
	return card
}
