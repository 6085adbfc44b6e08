package adversarial

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/attack"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// Training on a weak attack can overfit to it, slowly or all at once, and then lose to any stronger one. So a run looks at its
// weights now and then, on a fixed sample of its training images: under PGD, and under an attack as weak as its own.

// watchSteps is the number of a look's PGD.
const watchSteps = 10

// stronger returns the number of steps that training goes on with, once so many have proved too few. It is 0 if more would not help.
func stronger(steps int) int {
	for _, more := range []int{4, watchSteps} {
		if more > steps {
			return more
		}
	}
	return 0
}

// A look at fewer images than leastJudged cannot tell that there are no robust weights.
const leastJudged, mostWatched = 50, 200

// watchPlan returns how many images to look at, and how often, for a thirteenth of the work of training.
func (s *Settings) watchPlan(samples int) (images, looks int) {
	const share, fewestLooks, mostLooks = 1.0 / 13, 7, 50
	perImage := watchSteps + 1.0
	if s.AttackSteps < watchSteps {
		perImage += float64(s.AttackSteps) + 1
	}
	affordable := int(share * s.work() * float64(s.Epochs) * float64(samples) / perImage)
	images = min(max(affordable/fewestLooks/leastJudged, 1)*leastJudged, mostWatched, samples)
	if s.EarlyStop { // which is of no use without looks
		return images, max(min(affordable/images, mostLooks), s.Epochs)
	}
	images = min(images, max(affordable, 1))
	return images, min(max(affordable/images, 1), mostLooks)
}

// A sight is what one look has shown.
type sight struct {
	images    int
	pgd, weak float64 // the accuracies
	// robust says that the weights do better under PGD than guessing would, and than always answering the same.
	robust bool
}

// A guard decides what follows from each sight. It is the task's part of a checkpoint.
type guard struct {
	// Terms are the settings under which the rest was found. Under others it would mislead.
	Terms string `json:"watch_terms"`
	// RobustStep is the last whose weights were robust and kept, or 0, and RobustPGD their accuracy.
	RobustStep int     `json:"robust_step"`
	RobustPGD  float64 `json:"robust_pgd_accuracy"`
	// Steps is the number in the PGD that has taken the place of the method's attack, or 0.
	Steps     int `json:"stronger_steps"`
	Rollbacks int `json:"rollbacks"`
	// FellTo is the accuracy at which the run stopped early, if it has.
	FellTo *float64 `json:"fell_to,omitzero"`
	// Failed says that the last epoch has ended with no robust weights.
	Failed bool `json:"failed,omitzero"`

	unseen bool // The run resumes with weights that it has not looked at under these terms.
}

// resumeGuard takes what still holds of the checkpoint's guard, if there is one.
func (j *job) resumeGuard() error {
	s, g := &j.settings, &j.resumed
	resumes, err := j.run.SavedState(g)
	if terms := fmt.Sprintf("%s at %s, going back %t", s.Method, s.trial().Bound(), s.goesBack()); g.Terms != terms {
		*g = guard{Terms: terms, FellTo: g.FellTo, unseen: resumes && s.goesBack()}
	}
	if !s.EarlyStop {
		g.FellTo = nil
	}
	if g.FellTo != nil {
		j.progress.Note("The run has stopped early, and takes no more steps unless you give --early-stop=false.")
	}
	return err
}

// goesBack reports whether the run keeps robust weights to go back to.
func (s *Settings) goesBack() bool { return s.EarlyStop || s.recovers() }

func (s *Settings) recovers() bool { return s.Recover && s.Method != "none" }

// judge takes the sight after a step. It returns what to do, and what to tell the user, if anything.
func (g *guard) judge(s *Settings, seen sight, step int, last bool) (v train.Verdict, note string) {
	// A healthy model loses about a tenth of its accuracy from the weak attack to PGD. Neither that nor a fall counts until it is
	// more than a few images, or than chance.
	const rounding = 1e-9
	few, chance := 5/float64(seen.images)-rounding, 1.4/math.Sqrt(float64(seen.images))
	apart, fall := seen.weak-seen.pgd >= max(0.15*seen.weak, few), g.RobustPGD-seen.pgd
	v.Accuracy = seen.pgd
	v.GoBack = fall >= max(0.2, chance)-rounding || apart && fall >= max(0.05, few) || last && !seen.robust && g.RobustStep > 0
	v.Keep, v.End = s.goesBack() && seen.robust && !v.GoBack, s.EarlyStop && v.GoBack
	g.Failed = last && !seen.robust && !v.GoBack && s.Method != "none" && seen.images >= leastJudged

	steps := cmp.Or(g.Steps, s.AttackSteps)
	if v.Keep {
		g.RobustStep, g.RobustPGD = step, seen.pgd
	}
	if v.GoBack {
		g.Rollbacks++
		note = fmt.Sprintf(" Going back to the weights of step %d, which had %.0f%%.", g.RobustStep, 100*g.RobustPGD)
	}
	switch {
	case v.End:
		g.FellTo = &seen.pgd
		note += " Stopping early."
	case (apart || v.GoBack) && s.recovers() && !last && stronger(steps) > 0:
		g.Steps = stronger(steps)
		note += fmt.Sprintf(" Training goes on with PGD-%d.", g.Steps)
	case note == "":
		return v, ""
	}
	against := ""
	if apart {
		against = fmt.Sprintf(", against %.0f%% under %s", 100*seen.weak, english.Plural(steps, "step", ""))
	}
	return v, fmt.Sprintf("After step %d, PGD-%d accuracy is %.0f%% on the watched images%s.%s", step, watchSteps, 100*seen.pgd, against, note)
}

// watch looks at the weights after a step. It passes no judgement while eps is still rising.
func (l *learner) watch(ctx context.Context, step train.Step) (train.Verdict, error) {
	seen, err := l.look(ctx)
	s := &l.settings
	if last := step.EndsEpoch && step.Epoch == s.Epochs; err == nil && (last || l.ramp(step) == 1) {
		verdict, note := l.guard.judge(s, seen, step.Number, last)
		if l.publish(); note != "" && l.group.Rank() == 0 {
			l.progress.Note(note)
		}
		return verdict, nil
	}
	return train.Verdict{Accuracy: seen.pgd}, err
}

// adopt keeps weights that are unseen, if they are robust, so that a collapse cannot lose them.
func (l *learner) adopt(ctx context.Context, step int) (keep bool, _ error) {
	if !l.guard.unseen || l.guard.FellTo != nil {
		return false, nil
	}
	seen, err := l.look(ctx)
	if seen.robust {
		l.guard.RobustStep, l.guard.RobustPGD = step, seen.pgd
		l.publish()
	}
	return seen.robust, err
}

// publish gives the job the guard, for checkpoints and the summary.
func (l *learner) publish() {
	if l.group.Rank() == 0 {
		l.job.guard = l.guard
	}
}

func (l *learner) look(ctx context.Context) (sight, error) {
	s, c := &l.settings, l.classifier.in(nn.Evaluation)
	attacks := []attack.PGD{attack.Standard(s.trial().ball(c.config), watchSteps)}
	switch weak := l.attack(); {
	case weak.Steps == 1: // Plain FGSM stands for them all, since N-FGSM's own step leaves the ball.
		attacks = append(attacks, attack.PGD{Ball: attacks[0].Ball, Alpha: float32(s.Eps), Steps: 1})
	case weak.Steps > 1 && weak.Steps < watchSteps:
		weak.Resumes = false
		attacks = append(attacks, weak)
	}
	// By class, the images and those that withstand each attack.
	classes := c.config.Classes
	counts := make([]float64, (1+len(attacks))*classes)
	var o outcome
	for indices := range train.Batches(l.group, l.watched.Len(), scoreBatch(c.config)) {
		if err := c.open(ctx, &o, l.watched, indices); err != nil {
			return sight{}, err
		}
		for _, label := range o.batch.Labels {
			counts[label]++
		}
		for i, a := range attacks {
			standing, err := c.withstand(ctx, &o, a, 1, s.Seed)
			if err != nil {
				return sight{}, err
			}
			for _, target := range standing {
				counts[(1+i)*classes+target.Label]++
			}
		}
	}
	err := l.group.Sum(ctx, counts)
	return sightOf(counts[:classes], counts[classes:2*classes], counts[len(counts)-classes:]), err
}

// sightOf takes counts by class. A model that always gives one answer is right on all of that class, whatever the attack. So
// robustness is judged without the class that has the most images standing.
func sightOf(images, underPGD, underWeak []float64) sight {
	n, best := sum(images), slices.Index(underPGD, slices.Max(underPGD))
	const fewest = 3 // Fewer may be right by luck.
	least := min(1.5/float64(len(images)), 0.15)
	return sight{
		images: int(n), pgd: sum(underPGD) / n, weak: sum(underWeak) / n,
		robust: sum(underPGD)-underPGD[best] >= max(least*(n-images[best]), fewest),
	}
}

func sum[T int | float64](values []T) (total T) {
	for _, v := range values {
		total += v
	}
	return total
}
