package adversarial

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/attack"
	"github.com/zeroshard/zeroshard/internal/train/report"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// ScoreSteps is the number of PGD steps in a run's final score.
const ScoreSteps = 20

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

	gallery []report.Row // of the first batch
	planned int64        // the process's peak size while it scored
}

// An outcome is what a trial made of one batch. Its attacked images are those of the last restart.
type outcome struct {
	batch                       imageset.Batch
	attacked                    attack.Perturbation
	cleanClasses, attackClasses []int32
}

// scoreBatch depends on the model alone, and so the score is the same for any number of ranks.
func scoreBatch(config vision.Config) int {
	const most, pixels = 50, 8 * 224 * 224
	return min(max(pixels/(config.Height*config.Width), 1), most)
}

// score takes a set's batches on each rank in turn, in evaluation mode. It is collective. Only rank 0 gets a gallery,
// and only it tells progress.
func (c classifier) score(ctx context.Context, group comm.Group, set *imageset.Set, trial Trial, progress train.Progress) (score Score, err error) {
	c = c.in(nn.Evaluation)
	size := scoreBatch(c.config)
	stride := group.Size() * size
	done, steps := 0.0, float64(1+(set.Len()-1)/stride)*float64(trial.Restarts)*float64(trial.Steps)
	stepped := func() {
		if done++; group.Rank() == 0 {
			progress.Scoring(done / steps)
		}
	}
	var o outcome
	counts := make([]float64, 2)
	for indices := range train.Batches(group, set.Len(), size) {
		if err := o.batch.Load(set, indices, c.config.View(), imageset.Augment{}); err != nil {
			return Score{}, err
		}
		robust, err := c.try(ctx, &o, trial, stepped)
		if err != nil {
			return Score{}, err
		}
		counts[0] += countEqual(o.cleanClasses, o.batch.Labels)
		counts[1] += robust
		if indices[0] == 0 {
			score.gallery = o.gallery(trial.Eps, c.config.Names)
		}
	}
	err = group.Sum(ctx, counts)
	score.Clean, score.Robust = counts[0]/float64(set.Len()), counts[1]/float64(set.Len())
	return score, err
}

// try fills in the outcome for its batch, and returns the number of images that were never wrong.
func (c classifier) try(ctx context.Context, o *outcome, trial Trial, stepped func()) (robust float64, err error) {
	if o.cleanClasses, err = c.predict(ctx, o.batch.Images); err != nil {
		return 0, err
	}
	worst := slices.Clone(o.cleanClasses)
	pgd, noise := attack.PGD(trial.Eps, trial.Steps), random.New(trial.Seed, "restart")
	gradient := func(grad, images []float32) error {
		defer stepped()
		return c.gradient(ctx, &o.batch, false)(grad, images)
	}
	for restart := range trial.Restarts {
		o.attacked.Randomize(&o.batch, pgd.Eps, noise.Split(uint64(restart)))
		if err := o.attacked.Run(pgd, o.batch.Images, gradient); err != nil {
			return 0, err
		}
		if o.attackClasses, err = c.predict(ctx, o.attacked.Images); err != nil {
			return 0, err
		}
		for i, class := range o.attackClasses {
			if class != o.batch.Labels[i] {
				worst[i] = class
			}
		}
	}
	return countEqual(worst, o.batch.Labels), nil
}
