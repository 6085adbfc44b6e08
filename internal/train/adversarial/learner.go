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
	"github.com/zeroshard/zeroshard/ops"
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
	guard      guard // Every rank's is the same.
}

// A pass keeps its memory, and its perturbation, from one step to the next.
type pass struct {
	batch        imageset.Batch
	perturbation attack.Perturbation
}

func (j *job) bind(w train.Worker) (train.Learner, error) {
	c, err := newClassifier(w, j.model.Config)
	l := &learner{job: j, classifier: c, group: w.Group, engine: w.Engine, guard: j.resumed}
	l.publish()
	return train.Learner{Read: l.load, Learn: l.learn, Loss: l.loss, Watch: l.watch, Adopt: l.adopt, Places: l.deltas, Inherit: l.inherit}, err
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

// attack returns the one that the run trains on by now, at the whole of eps.
func (l *learner) attack() attack.PGD {
	s, config := &l.settings, l.model.Config
	if l.guard.Steps == 0 {
		return s.attack(config)
	}
	pgd := attack.Standard(s.trial().ball(config), l.guard.Steps)
	pgd.Alpha = max(pgd.Alpha, 1.25*pgd.Eps/float32(pgd.Steps)) // Few steps must be long, to go as far as FGSM's one.
	return pgd
}

// ramp returns the share of eps that a step trains on.
func (l *learner) ramp(step train.Step) float32 {
	rising := l.settings.Ramp * float64(l.settings.Epochs) * float64(l.train.Len())
	return float32(min(float64(step.Before+step.Samples)/rising, 1))
}

// learn attacks all a step's batches before it learns from any, since an attack may leave gradients that must be dropped.
// An empty batch goes through the model like any other, since the ranks' BatchNorms wait for one another.
func (l *learner) learn(ctx context.Context, step train.Step) (train.Tally, error) {
	if err := l.perturbImages(ctx, step); err != nil {
		return train.Tally{}, err
	}
	if l.settings.AWP == 0 {
		return l.descend(ctx, step, nn.Training)
	}
	if err := l.perturbWeights(ctx, step); err != nil {
		return train.Tally{}, err
	}
	tally, err := l.descend(ctx, step, nn.Training)
	if err != nil {
		return tally, err
	}
	return tally, l.engine.Restore(ctx)
}

func (l *learner) perturbImages(ctx context.Context, step train.Step) error {
	s, a := &l.settings, l.attack().Scaled(l.ramp(step))
	noise := random.New(s.Seed, "attack").Split(uint64(step.Epoch))
	for i := range step.Passes {
		p, c := &l.passes[i], l.inPass(step, i, attackModes[s.AttackMode])
		raise := crossEntropy(p.batch.Labels)
		if s.Beta > 0 {
			clean, err := c.logits(ctx, p.batch.Images)
			if err != nil {
				return err
			}
			raise = divergence(clean)
		}
		if err := p.perturbation.Run(a, &p.batch, noise, c.gradient(ctx, raise, s.AttackBackward == "full")); err != nil {
			return err
		}
	}
	return nil
}

// perturbWeights is AWP (Wu et al. 2020): each matrix and filter moves up the step's loss, by a share of its own norm.
func (l *learner) perturbWeights(ctx context.Context, step train.Step) error {
	if _, err := l.descend(ctx, step, nn.Probing); err != nil {
		return err
	}
	awp := zero.Perturbation{Radius: l.settings.AWP, PerTensor: true, Relative: true}
	for _, spec := range l.model.Specs {
		if len(spec.Shape) > 1 {
			awp.Params = append(awp.Params, spec.Name)
		}
	}
	return l.engine.Perturb(ctx, awp)
}

// descend makes the engine's gradient that of the step's attacked images alone.
func (l *learner) descend(ctx context.Context, step train.Step, mode nn.Mode) (tally train.Tally, _ error) {
	l.engine.ZeroGrad()
	for i := range step.Passes {
		if err := l.passes[i].learn(ctx, l.inPass(step, i, mode), l.settings.Beta, &tally); err != nil {
			return tally, err
		}
	}
	return tally, nil
}

func (p *pass) learn(ctx context.Context, c classifier, beta float64, tally *train.Tally) error {
	tape := c.tape(ctx, false)
	defer tape.Close()
	clean := func() *ops.Tensor { return c.input(tape, p.batch.Images) }
	return c.learn(c.input(tape, p.perturbation.Images), clean, p.batch.Labels, beta, tally)
}

// inPass returns the classifier for one of a step's passes.
func (l *learner) inPass(step train.Step, pass int, mode nn.Mode) classifier {
	return l.classifier.in(modeFor(l.model.Config, l.run.Plan.PassSamples(step, pass), mode))
}

// modeFor returns the mode that a pass of so many images can have. One value has no variance, so the running
// statistics stand in for a lone image's.
func modeFor(config vision.Config, images int, wanted nn.Mode) nn.Mode {
	if lone(config, images) {
		return nn.Evaluation
	}
	return wanted
}

// lone reports whether a pass of so many images, on all ranks together, leaves a BatchNorm one value per channel.
func lone(config vision.Config, images int) bool {
	const stride = 32 // of a ResNet's last feature map
	return images == 1 && max(config.Height, config.Width) <= stride && !vision.TakesDataShape(config.Architecture)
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
	c := l.classifier.in(modeFor(config, int(images[0]), nn.Probing)) // The running statistics lag behind the weights, and must not move.
	tape := c.tape(ctx, true)
	defer tape.Close()
	loss, err = crossEntropy(batch.Labels)(c.model.Forward(c.input(tape, batch.Images))).Item()
	return loss, float64(len(batch.Labels)), err
}

// deltas returns those of the rank's slots, as little-endian float32. A pass is short only if all after it are empty.
func (l *learner) deltas() []byte {
	size := 0
	for i := range l.passes {
		size += 4 * len(l.passes[i].perturbation.Delta)
	}
	own := make([]byte, 0, size)
	for i := range l.passes {
		own, _ = binary.Append(own, binary.LittleEndian, l.passes[i].perturbation.Delta) // It takes any slice of floats.
	}
	return own
}

// inherit gives a slot its delta back.
func (l *learner) inherit(slot int, delta []byte) {
	batch, size := l.settings.Batch, l.model.Config.Len()
	l.extend(slot/batch + 1)
	p := &l.passes[slot/batch].perturbation
	if p.Delta == nil {
		p.Delta = make([]float32, min(batch, l.train.Len())*size)
	}
	_, _ = binary.Decode(delta, binary.LittleEndian, p.Delta[slot%batch*size:][:size]) // The sizes match.
}
