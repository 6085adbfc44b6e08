package adversarial

import (
	"context"
	"io"

	"github.com/zeroshard/zeroshard/internal/attack"
	"github.com/zeroshard/zeroshard/internal/imageset"
	"github.com/zeroshard/zeroshard/internal/random"
	"github.com/zeroshard/zeroshard/internal/rundir"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/weights"
)

// A trainer is one rank's training loop.
type trainer struct {
	*classifier
	rank     *train.Rank
	settings Settings
	set      *imageset.Set
	passes   []pass
	watch    collapseWatch
}

// A pass keeps its memory, and its perturbation, from one step to the next.
type pass struct {
	batch        imageset.Batch
	perturbation attack.Perturbation
}

// train takes the run's steps and saves the weights. With EarlyStop it saves them after every good epoch instead,
// and returns the collapse that stopped it, if one did.
func (t *trainer) train(ctx context.Context) (*collapse, error) {
	for step := range t.rank.Steps() {
		if err := t.step(ctx, step); err != nil {
			return nil, err
		}
		if t.settings.EarlyStop && step.EndsEpoch {
			if fall, err := t.checkEpoch(ctx, step.Epoch); fall != nil || err != nil {
				return fall, err
			}
		}
	}
	if t.settings.EarlyStop {
		return nil, nil
	}
	return nil, t.save(ctx)
}

func (t *trainer) save(ctx context.Context) error {
	return t.rank.SaveWeights(ctx, rundir.Weights, func(w io.Writer) error {
		return weights.Write(ctx, w, t.rank.Engine.Params(), weights.Naming{})
	})
}

// step attacks all its batches before it learns from any, since an attack may leave gradients that must be dropped.
func (t *trainer) step(ctx context.Context, step train.Step) error {
	for len(t.passes) < len(step.Passes) {
		t.passes = append(t.passes, pass{})
	}
	for i, indices := range step.Passes {
		if err := t.passes[i].batch.Load(t.set, indices, ownView(t.set), imageset.Augment{}); err != nil {
			return err
		}
		if err := t.perturb(ctx, &t.passes[i], step.Epoch); err != nil {
			return err
		}
	}
	t.rank.Engine.ZeroGrad()

	var tally train.Tally
	for _, p := range t.passes[:len(step.Passes)] {
		if err := t.learn(ctx, p.perturbation.Images, p.batch.Labels, &tally); err != nil {
			return err
		}
	}
	return t.rank.Commit(ctx, step, tally, nil)
}

func (t *trainer) perturb(ctx context.Context, p *pass, epoch int) error {
	s := &t.settings
	a := attack.Attack{Eps: float32(s.Eps), Alpha: float32(s.Alpha), Steps: s.AttackSteps}
	switch s.DeltaInit {
	case "zero":
		p.perturbation.Zero()
	case "random":
		p.perturbation.Randomize(&p.batch, a.Eps, random.New(s.Seed, "attack").Split(uint64(epoch)))
	}
	return p.perturbation.Run(a, p.batch.Images, t.gradient(ctx, &p.batch, s.AttackBackward == "full"))
}

// checkEpoch saves the weights, unless they have collapsed.
func (t *trainer) checkEpoch(ctx context.Context, epoch int) (*collapse, error) {
	probe := Trial{Eps: t.settings.Eps, Steps: probeSteps, Restarts: 1, Seed: t.settings.Seed}
	score, err := t.score(ctx, t.rank.Group, t.set.Spread(probeImages), probe)
	if err != nil {
		return nil, err
	}
	if fall := t.watch.observe(epoch, score.Robust); fall != nil {
		return fall, nil
	}
	return nil, t.save(ctx)
}
