package adversarial

import (
	"context"
	"io"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/attack"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// A trainer is one rank's training loop.
type trainer struct {
	*job
	classifier classifier
	rank       *train.Rank
	passes     []pass
	watch      collapseWatch
}

// A pass keeps its memory, and its perturbation, from one step to the next.
type pass struct {
	batch           imageset.Batch
	perturbation    attack.Perturbation
	victim, learner classifier
}

// lone reports whether a pass of so many images, on all ranks together, leaves a BatchNorm one value per channel.
func lone(config vision.Config, images int) bool {
	const stride = 32 // of a ResNet's last feature map
	return config.Architecture != vision.SmallCNN && images == 1 && max(config.Height, config.Width) <= stride
}

// modes returns those in which such a pass attacks and learns. One value has no variance, so the running
// statistics stand in for a lone image's.
func (s *Settings) modes(config vision.Config, images int) (attack, learn nn.Mode) {
	if lone(config, images) {
		return nn.Evaluation, nn.Evaluation
	}
	return attackModes[s.AttackMode], nn.Training
}

// takePart takes the steps that are left, and saves the weights.
func (t *trainer) takePart(ctx context.Context) error {
	t.rank.Forward = t.forward
	if t.placeBytes() > 0 {
		t.rank.Places = t.deltas
	}
	if err := t.rank.Inherit(t.inherit); err != nil {
		return err
	}
	loop := t.loop
	if t.settings.EarlyStop {
		loop = t.watchedLoop
	}
	err := loop(ctx)
	if err == nil {
		err = t.rank.Trained()
	}
	return err
}

func (t *trainer) loop(ctx context.Context) error {
	for step := range t.rank.Steps() {
		if err := t.step(ctx, step); err != nil {
			return err
		}
	}
	return t.save(ctx)
}

// extend makes sure of so many passes.
func (t *trainer) extend(passes int) {
	for len(t.passes) < passes {
		t.passes = append(t.passes, pass{})
	}
}

func (t *trainer) save(ctx context.Context) error {
	return t.rank.SaveWeights(ctx, rundir.Weights, func(w io.Writer) error { return vision.Write(ctx, w, t.rank.Engine) })
}

// step attacks all its batches before it learns from any, since an attack may leave gradients that must be dropped.
// An empty batch goes through the model like any other, since the ranks' BatchNorms wait for one another.
func (t *trainer) step(ctx context.Context, step train.Step) error {
	s, config := &t.settings, t.model.Config
	t.extend(len(step.Passes))
	if err := t.rank.Read(ctx, func() error { return t.load(step) }); err != nil {
		return err
	}
	for i := range step.Passes {
		p := &t.passes[i]
		attack, learn := s.modes(config, t.run.Plan.PassSamples(step, i))
		p.victim, p.learner = t.classifier.in(attack), t.classifier.in(learn)
		if err := p.perturb(ctx, s, step.Epoch); err != nil {
			return err
		}
	}
	t.rank.Engine.ZeroGrad()

	var tally train.Tally
	for i := range step.Passes {
		if err := t.passes[i].learn(ctx, &tally); err != nil {
			return err
		}
	}
	return t.rank.Commit(ctx, step, tally, nil)
}

func (t *trainer) load(step train.Step) error {
	for i, indices := range step.Passes {
		if err := t.passes[i].batch.Load(t.train, indices, t.model.Config.View(), t.settings.augment(step.Epoch)); err != nil {
			return err
		}
	}
	return nil
}

// forward is a [train.Forward], on clean images. It leaves out a batch that cannot be read, which must not stand in the
// way of a save.
func (t *trainer) forward(ctx context.Context, samples []int) (loss, count float64, err error) {
	t.extend(1)
	batch, config := &t.passes[0].batch, t.model.Config
	if batch.Load(t.train, samples, config.View(), imageset.Augment{}) != nil {
		batch.Images, batch.Labels = batch.Images[:0], batch.Labels[:0]
	}
	images := []float64{float64(len(batch.Labels))}
	if err := t.rank.Group.Sum(ctx, images); err != nil || images[0] == 0 {
		return 0, 0, err
	}
	mode := nn.Probing // The running statistics lag behind the weights, and must not move.
	if lone(config, int(images[0])) {
		mode = nn.Evaluation
	}
	loss, err = t.classifier.in(mode).loss(ctx, batch)
	return loss, float64(len(batch.Labels)), err
}

func (p *pass) perturb(ctx context.Context, s *Settings, epoch int) error {
	a := attack.Attack{Eps: float32(s.Eps), Alpha: float32(s.Alpha), Steps: s.AttackSteps}
	switch s.DeltaInit {
	case "zero":
		p.perturbation.Zero()
	case "random":
		p.perturbation.Randomize(&p.batch, a.Eps, random.New(s.Seed, "attack").Split(uint64(epoch)))
	}
	return p.perturbation.Run(a, p.batch.Images, p.victim.gradient(ctx, &p.batch, s.AttackBackward == "full"))
}

func (p *pass) learn(ctx context.Context, tally *train.Tally) error {
	tape, x := p.learner.input(ctx, p.perturbation.Images, false)
	defer tape.Close()
	return p.learner.learn(x, p.batch.Labels, tally)
}
