package adversarial

import (
	"context"
	"fmt"
	"math"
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

// Suites maps the values of --attack to what follows PGD.
var Suites = map[string][]attack.Attack{
	"pgd":  nil,
	"apgd": {attack.APGD, attack.TargetedAPGD},
	"auto": {attack.APGD, attack.TargetedAPGD, attack.Square},
}

// A Trial is PGD from a number of random starts, and then each of a suite's attacks on the images that still stand.
type Trial struct {
	Norm     attack.Norm
	Eps      float64
	Steps    int
	Restarts int
	Suite    []attack.Attack
	Seed     uint64
}

// Bound words the trial's norm and eps.
func (t Trial) Bound() string {
	if t.Norm == attack.L2 {
		return fmt.Sprintf("L2 eps %.4g", t.Eps)
	}
	return fmt.Sprintf("eps %.4g", t.Eps)
}

func (t Trial) ball(config vision.Config) attack.Ball {
	return attack.Ball{Norm: t.Norm, Eps: float32(t.Eps), Shape: config.Shape}
}

// queries returns the most passes that each attack makes on an image.
func (t Trial) queries(classes int) []int {
	queries := []int{t.Restarts * t.Steps}
	for _, a := range t.Suite {
		queries = append(queries, a.Queries(classes))
	}
	return queries
}

// A Score counts the images of a trial that are right when clean, and those that are then still right after each attack.
type Score struct {
	Trial
	Images, Right int
	Standing      []int // after PGD, and then after each of the suite

	gallery []report.Row // of the first batch
}

// Clean returns the accuracy on clean images.
func (s Score) Clean() float64 { return float64(s.Right) / float64(s.Images) }

// PGD returns the accuracy under PGD alone.
func (s Score) PGD() float64 { return float64(s.Standing[0]) / float64(s.Images) }

// Robust returns the share of images that withstand every attack.
func (s Score) Robust() float64 { return float64(s.Standing[len(s.Suite)]) / float64(s.Images) }

// Interval returns Wilson's 95% interval for the robust accuracy on all images of their kind.
func (s Score) Interval() [2]float64 {
	const z = 1.959964
	p, n := s.Robust(), float64(s.Images)
	centre, half := p+z*z/(2*n), z*math.Sqrt(p*(1-p)/n+z*z/(4*n*n))
	return [2]float64{max(centre-half, 0) / (1 + z*z/n), min((centre+half)/(1+z*z/n), 1)}
}

// Attacks names the trial's, in order.
func (t Trial) Attacks() []string {
	names := []string{fmt.Sprint("PGD-", t.Steps)}
	for _, a := range t.Suite {
		names = append(names, a.Name)
	}
	return names
}

// Masked returns the number of images that fell to a black-box attack after withstanding the white-box ones, if those are
// enough to suggest that the model's gradients mislead. Otherwise it returns 0.
func (s Score) Masked() (fallen int) {
	const byChance = 0.002
	for i, a := range s.Suite {
		if a.BlackBox {
			fallen += s.Standing[i] - s.Standing[i+1]
		}
	}
	if float64(fallen) <= max(byChance*float64(s.Images), 1) {
		return 0
	}
	return fallen
}

// An outcome is what PGD made of one batch. Its attacked images are those of the last start.
type outcome struct {
	batch                       imageset.Batch
	attacked                    attack.Perturbation
	logits                      []float32 // of the clean images
	cleanClasses, attackClasses []int32
}

// scoreBatch returns the most images in a pass.
func scoreBatch(config vision.Config) int {
	const most, pixels = 50, 8 * 224 * 224
	return min(max(pixels/(config.Height*config.Width), 1), most)
}

// score takes a set's batches on each rank in turn, in evaluation mode. It is collective. Only rank 0 gets a gallery,
// and only it tells progress.
func (c classifier) score(ctx context.Context, group comm.Group, set *imageset.Set, trial Trial, progress train.Progress) (Score, error) {
	c = c.in(nn.Evaluation)
	size, ball, score := scoreBatch(c.config), trial.ball(c.config), Score{Trial: trial, Images: set.Len()}
	done := meter{queries: trial.queries(c.config.Classes), images: min(set.Len(), size*(1+(set.Len()-1)/(group.Size()*size)))}
	c.queried = func(images int) {
		if done.running += images; group.Rank() == 0 {
			progress.Scoring(done.share())
		}
	}
	counts := make([]float64, 2+len(trial.Suite)) // right, and then standing
	tried := func(attack, images, standing int) {
		counts[1+attack] += float64(standing)
		done.settle(attack, images, standing)
	}
	queue := attack.Queue{
		Classifier: underAttack{ctx, c}, Ball: ball, Attacks: trial.Suite, Batch: size,
		Tried: func(attack, images, standing int) { tried(1+attack, images, standing) },
	}
	var o outcome
	for indices := range train.Batches(group, set.Len(), size) {
		if err := c.open(ctx, &o, set, indices); err != nil {
			return Score{}, err
		}
		standing, err := c.withstand(ctx, &o, attack.Standard(ball, trial.Steps), trial.Restarts, trial.Seed)
		if err != nil {
			return Score{}, err
		}
		counts[0] += countEqual(o.cleanClasses, o.batch.Labels)
		if tried(0, len(indices), len(standing)); indices[0] == 0 {
			score.gallery = o.gallery(c.config.Names)
		}
		if err := queue.Add(standing); err != nil {
			return Score{}, err
		}
	}
	if err := queue.Finish(); err != nil {
		return Score{}, err
	}
	err := group.Sum(ctx, counts)
	score.Right = int(counts[0])
	for _, n := range counts[1:] {
		score.Standing = append(score.Standing, int(n))
	}
	return score, err
}

// A meter counts a rank's queries. An image that falls is counted as if it had had all of its own.
type meter struct {
	queries          []int // of each attack, for one image
	images           int
	settled, running int // by the attacks that have ended, and by the one at hand
}

func (m *meter) settle(attack, images, standing int) {
	m.settled, m.running = m.settled+images*m.queries[attack]+(images-standing)*sum(m.queries[attack+1:]), 0
}

func (m *meter) share() float64 {
	return float64(m.settled+m.running) / float64(m.images*sum(m.queries))
}

// open starts the outcome of some of a set's images.
func (c classifier) open(ctx context.Context, o *outcome, set *imageset.Set, indices []int) (err error) {
	if err := o.batch.Load(set, indices, c.config.View(), imageset.Augment{}); err != nil {
		return err
	}
	o.logits, err = c.logits(ctx, o.batch.Images)
	o.cleanClasses = c.decide(o.logits)
	return err
}

// withstand runs PGD on an outcome's batch from some random starts, and returns the images that were never wrong.
func (c classifier) withstand(ctx context.Context, o *outcome, pgd attack.PGD, restarts int, seed uint64) (standing []attack.Target, _ error) {
	worst, noise := slices.Clone(o.cleanClasses), random.New(seed, "restart")
	for restart := range restarts {
		if err := o.attacked.Run(pgd, &o.batch, noise.Split(uint64(restart)), c.gradient(ctx, crossEntropy(o.batch.Labels), false)); err != nil {
			return nil, err
		}
		logits, err := c.logits(ctx, o.attacked.Images)
		if err != nil {
			return nil, err
		}
		o.attackClasses = c.decide(logits)
		for i, class := range o.attackClasses {
			if class != o.batch.Labels[i] {
				worst[i] = class
			}
		}
	}
	size, classes := c.config.Len(), c.config.Classes
	for i, label := range o.batch.Labels {
		if worst[i] == label {
			standing = append(standing, attack.Target{
				Clean: o.batch.Images[i*size:][:size], Label: int(label), Logits: o.logits[i*classes:][:classes],
				Noise: random.New(seed, "search").Split(uint64(o.batch.Indices[i])),
			})
		}
	}
	return standing, nil
}
