package adversarial

import (
	"context"
	"encoding/binary"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/attack"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// A learner is the task on one rank.
type learner struct {
	*job
	classifier classifier
	group      comm.Group
	engine     *zero.Engine
	passes     []pass
}

// A pass keeps its memory, and its perturbation, from one step to the next.
type pass struct {
	batch        imageset.Batch
	perturbation attack.Perturbation
}

func (j *job) bind(w train.Worker) (train.Learner, error) {
	c, err := newClassifier(w, j.model.Config)
	l := &learner{job: j, classifier: c, group: w.Group, engine: w.Engine}
	bound := train.Learner{Read: l.load, Learn: l.learn, Loss: l.loss, Places: l.deltas, Inherit: l.inherit}
	if j.settings.EarlyStop {
		bound.Probe = l.probe
	}
	return bound, err
}

// extend makes sure of so many passes.
func (l *learner) extend(passes int) {
	for len(l.passes) < passes {
		l.passes = append(l.passes, pass{})
	}
}

func (l *learner) load(step train.Step) error {
	l.extend(len(step.Passes))
	for i, indices := range step.Passes {
		if err := l.passes[i].batch.Load(l.train, indices, l.model.Config.View(), l.settings.augment(step.Epoch)); err != nil {
			return err
		}
	}
	return nil
}

// learn attacks all a step's batches before it learns from any, since an attack may leave gradients that must be dropped.
// An empty batch goes through the model like any other, since the ranks' BatchNorms wait for one another.
func (l *learner) learn(ctx context.Context, step train.Step) (tally train.Tally, _ error) {
	s := &l.settings
	a := attack.Attack{Eps: float32(s.Eps), Alpha: float32(s.Alpha), Steps: s.AttackSteps}
	for i := range step.Passes {
		p := &l.passes[i]
		switch s.DeltaInit {
		case "zero":
			p.perturbation.Zero()
		case "random":
			p.perturbation.Randomize(&p.batch, a.Eps, random.New(s.Seed, "attack").Split(uint64(step.Epoch)))
		}
		mode, _ := s.modes(l.model.Config, l.run.Plan.PassSamples(step, i))
		gradient := l.classifier.in(mode).gradient(ctx, &p.batch, s.AttackBackward == "full")
		if err := p.perturbation.Run(a, p.batch.Images, gradient); err != nil {
			return tally, err
		}
	}
	l.engine.ZeroGrad()
	for i := range step.Passes {
		_, mode := s.modes(l.model.Config, l.run.Plan.PassSamples(step, i))
		if err := l.passes[i].learn(ctx, l.classifier.in(mode), &tally); err != nil {
			return tally, err
		}
	}
	return tally, nil
}

func (p *pass) learn(ctx context.Context, c classifier, tally *train.Tally) error {
	tape, x := c.input(ctx, p.perturbation.Images, false)
	defer tape.Close()
	return c.learn(x, p.batch.Labels, tally)
}

// modes returns those in which such a pass attacks and learns. One value has no variance, so the running
// statistics stand in for a lone image's.
func (s *Settings) modes(config vision.Config, images int) (attack, learn nn.Mode) {
	if lone(config, images) {
		return nn.Evaluation, nn.Evaluation
	}
	return attackModes[s.AttackMode], nn.Training
}

// lone reports whether a pass of so many images, on all ranks together, leaves a BatchNorm one value per channel.
func lone(config vision.Config, images int) bool {
	const stride = 32 // of a ResNet's last feature map
	return config.Architecture != vision.SmallCNN && images == 1 && max(config.Height, config.Width) <= stride
}

// loss is on clean images. It leaves out a batch that cannot be read, which must not stand in the way of a save.
func (l *learner) loss(ctx context.Context, samples []int) (loss, count float64, err error) {
	l.extend(1)
	batch, config := &l.passes[0].batch, l.model.Config
	if batch.Load(l.train, samples, config.View(), imageset.Augment{}) != nil {
		batch.Images, batch.Labels = batch.Images[:0], batch.Labels[:0]
	}
	images := []float64{float64(len(batch.Labels))}
	if err := l.group.Sum(ctx, images); err != nil || images[0] == 0 {
		return 0, 0, err
	}
	mode := nn.Probing // The running statistics lag behind the weights, and must not move.
	if lone(config, int(images[0])) {
		mode = nn.Evaluation
	}
	loss, err = l.classifier.in(mode).loss(ctx, batch)
	return loss, float64(len(batch.Labels)), err
}

// FGSM training can suddenly overfit to its own attack, and lose to any stronger one. A short PGD on a fixed
// sample of the training images shows it.
const probeImages, probeSteps = 200, 5

func (l *learner) probe(ctx context.Context) (float64, error) {
	trial := Trial{Eps: l.settings.Eps, Steps: probeSteps, Restarts: 1, Seed: l.settings.Seed}
	score, err := l.classifier.score(ctx, l.group, l.train.Spread(probeImages), trial, l.progress)
	return score.Robust, err
}

// deltas returns those of the rank's slots, as little-endian float32. A pass is short only if all after it are empty.
func (l *learner) deltas() []byte {
	size := 0
	for i := range l.passes {
		size += 4 * len(l.passes[i].perturbation.Delta())
	}
	own := make([]byte, 0, size)
	for i := range l.passes {
		own, _ = binary.Append(own, binary.LittleEndian, l.passes[i].perturbation.Delta()) // It takes any slice of floats.
	}
	return own
}

// inherit gives a slot its delta back.
func (l *learner) inherit(slot int, delta []byte) {
	batch, size := l.settings.Batch, l.model.Config.Len()
	l.extend(slot/batch + 1)
	p := &l.passes[slot/batch].perturbation
	if p.Delta() == nil {
		p.StartWith(make([]float32, min(batch, l.train.Len())*size))
	}
	_, _ = binary.Decode(delta, binary.LittleEndian, p.Delta()[slot%batch*size:][:size]) // The sizes match.
}
