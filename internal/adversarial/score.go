package adversarial

import (
	"cmp"
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/attack"
	"github.com/zeroshard/zeroshard/internal/imageset"
	"github.com/zeroshard/zeroshard/internal/picture"
	"github.com/zeroshard/zeroshard/internal/random"
	"github.com/zeroshard/zeroshard/internal/sizing"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/vision"
	"github.com/zeroshard/zeroshard/zero"
)

// A Trial is PGD from a number of random starts.
type Trial struct {
	Eps      float64
	Steps    int
	Restarts int
	Seed     uint64
}

// A Score holds the share of images that are right when clean, and the share that are also right after every restart.
type Score struct {
	Clean, Robust float64
	examples      outcome // of the first batch
}

// An outcome is what a trial made of one batch. Its attacked images are those of the last restart.
type outcome struct {
	batch                       imageset.Batch
	attacked                    []float32
	cleanClasses, attackClasses []int32
}

// scoreBatch is the same for any number of ranks, and so the score is too.
const scoreBatch = 50

// Evaluate scores a model on a set, in float32, sharing the images out among ranks.
func Evaluate(ctx context.Context, model *vision.Model, set *imageset.Set, trial Trial, ranks int, resources train.Resources, warn func(string),
) (score Score, err error) {
	frozen := slices.Clone(model.Specs)
	for i := range frozen {
		frozen[i].Frozen = true
	}
	ranks = min(ranks, 1+(set.Len()-1)/scoreBatch)
	machine, err := train.NewMachine(ctx, sizing.Job{
		Workload: workload(model.Config, frozen, scoreBatch, ranks*scoreBatch, set),
		Config:   zero.Config{Stage: zero.Stage1}, // so that no rank waits for another
		Ranks:    ranks, Local: ranks, Passes: 1,
	}, resources, warn)
	if err != nil {
		return Score{}, err
	}
	err = machine.Run(ctx, func(ctx context.Context, w train.Worker) error {
		c, err := newClassifier(w.Engine, w.Tape, model.Config)
		if err != nil {
			return err
		}
		s, err := c.score(ctx, w.Group, set, trial)
		if w.Group.Rank() == 0 {
			score = s
		}
		return err
	})
	return score, cmp.Or(err, machine.Close())
}

// score is collective. Only rank 0 gets examples.
func (c *classifier) score(ctx context.Context, group comm.Group, set *imageset.Set, trial Trial) (score Score, err error) {
	counts := make([]float64, 2)
	for lo := group.Rank() * scoreBatch; lo < set.Len(); lo += group.Size() * scoreBatch {
		indices := make([]int, min(scoreBatch, set.Len()-lo))
		for i := range indices {
			indices[i] = lo + i
		}
		var o outcome
		if err := o.batch.Load(set, indices, ownView(set), imageset.Augment{}); err != nil {
			return Score{}, err
		}
		robust, err := c.try(ctx, &o, trial)
		if err != nil {
			return Score{}, err
		}
		counts[0] += countEqual(o.cleanClasses, o.batch.Labels)
		counts[1] += robust
		if lo == 0 {
			score.examples = o
		}
	}
	err = group.Sum(ctx, counts)
	score.Clean, score.Robust = counts[0]/float64(set.Len()), counts[1]/float64(set.Len())
	return score, err
}

// ownView leaves the images of a set as they are.
func ownView(set *imageset.Set) picture.View {
	shape, _ := set.Shape()
	return picture.View{Channels: shape.Channels, Height: shape.Height, Width: shape.Width}
}

// try fills in the outcome for its batch, and returns the number of images that were never wrong.
func (c *classifier) try(ctx context.Context, o *outcome, trial Trial) (robust float64, err error) {
	if o.cleanClasses, err = c.predict(ctx, o.batch.Images); err != nil {
		return 0, err
	}
	worst := slices.Clone(o.cleanClasses)
	pgd, noise := attack.PGD(trial.Eps, trial.Steps), random.New(trial.Seed, "restart")
	var p attack.Perturbation
	for restart := range trial.Restarts {
		p.Randomize(&o.batch, pgd.Eps, noise.Split(uint64(restart)))
		if err := p.Run(pgd, o.batch.Images, c.gradient(ctx, &o.batch, false)); err != nil {
			return 0, err
		}
		if o.attackClasses, err = c.predict(ctx, p.Images); err != nil {
			return 0, err
		}
		for i, class := range o.attackClasses {
			if class != o.batch.Labels[i] {
				worst[i] = class
			}
		}
	}
	o.attacked = p.Images
	return countEqual(worst, o.batch.Labels), nil
}
