package adversarial

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/internal/train"
)

func TestTheGuardsVerdicts(t *testing.T) {
	type look struct {
		pgd, weak float64
		want      train.Verdict
		note      string
	}
	keep, back := train.Verdict{Keep: true}, train.Verdict{GoBack: true}
	fgsm := Settings{Method: "fgsm", AttackSteps: 1, Recover: true}
	for name, c := range map[string]struct {
		Settings
		looks  []look
		failed bool
	}{
		"healthy": {fgsm, []look{{0.1, 0.1, train.Verdict{}, ""}, {0.5, 0.55, keep, ""}, {0.4, 0.45, keep, ""}}, false},
		"slowly apart": {fgsm, []look{
			{0.4, 0.5, keep, "against 50% under 1 step. Training goes on with PGD-4."}, {0.41, 0.5, keep, "PGD-10."}, {0.4, 0.5, keep, ""}, {0.4, 0.4, keep, ""},
		}, false},
		"catastrophic": {fgsm, []look{
			{0.5, 0.5, keep, ""}, {0.02, 0.9, back, "Going back to the weights of step 1, which had 50%. Training goes on with PGD-4."}, {0.5, 0.5, keep, ""},
		}, false},
		"at chance in the end": {fgsm, []look{{0.25, 0.25, keep, ""}, {0.1, 0.1, back, "which had 25%."}}, false},
		"never robust":         {fgsm, []look{{0.02, 0.5, train.Verdict{}, "PGD-4."}, {0.1, 0.1, train.Verdict{}, ""}}, true},
		"stopping early": {
			Settings{Method: "fgsm", AttackSteps: 1, EarlyStop: true},
			[]look{{0.6, 0.6, keep, ""}, {0.4, 0.4, train.Verdict{GoBack: true, End: true}, "Stopping early."}}, false,
		},
		"left alone": {Settings{Method: "fgsm", AttackSteps: 1}, []look{{0.5, 0.5, train.Verdict{}, ""}, {0, 0.9, train.Verdict{}, ""}}, true},
		"no attack":  {Settings{Method: "none", Recover: true}, []look{{0.5, 0.5, train.Verdict{}, ""}, {0, 0, train.Verdict{}, ""}}, false},
	} {
		var g guard
		for i, l := range c.looks {
			verdict, note := g.judge(&c.Settings, sight{100, l.pgd, l.weak, l.pgd > 0.2}, i+1, i == len(c.looks)-1)
			l.want.Accuracy = l.pgd
			assert.Equal(t, l.want, verdict, "%s, look %d", name, i)
			assert.Contains(t, note, l.note, name)
			assert.Equal(t, l.note == "", note == "", "%s: %s", name, note)
		}
		assert.Equal(t, c.failed, g.Failed, name)
	}
}

func TestOneAnswerForEverythingIsNotRobust(t *testing.T) {
	robust := func(images []float64, standing ...float64) bool { return sightOf(images, standing, standing).robust }
	assert.False(t, robust([]float64{90, 10}, 90, 0))
	assert.True(t, robust([]float64{90, 10}, 60, 3))
	assert.False(t, robust([]float64{50, 50}, 2, 1))
	assert.False(t, robust([]float64{100, 0}, 0, 0))
}

func TestWatchingIsUnderATenthOfTheWork(t *testing.T) {
	for _, s := range []Settings{{AttackSteps: 1}, {AttackSteps: 7}, {AttackSteps: 10, Beta: 6}} {
		for _, samples := range []int{100, 1000, 5000, 60_000, 1_000_000} {
			s.Epochs = 10
			images, looks := s.watchPlan(samples)
			assert.Positive(t, images*looks)
			assert.Less(t, float64(images*looks*(watchSteps+2+s.AttackSteps%watchSteps)), 0.1*s.work()*float64(s.Epochs*samples))
		}
	}
}
