package attack

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
)

func distance(norm Norm, a, b []float32) (d float64) {
	for i := range a {
		if change := math.Abs(float64(a[i] - b[i])); norm == L2 {
			d = math.Hypot(d, change)
		} else {
			d = max(d, change)
		}
	}
	return d
}

// linear is a classifier whose robustness is known exactly. Its logits are all zero on a grey image, but for class 0's lead.
type linear struct {
	weights [][]float32
	lead    float32
	masks   bool // its gradients
	see     func(image []float32)
}

func newLinear(classes, size int) *linear {
	c := &linear{see: func([]float32) {}}
	for class := range classes {
		c.weights = append(c.weights, make([]float32, size))
		random.New(uint64(class), "weights").Normal(c.weights[class], 0, 1)
	}
	return c
}

// reach returns the most that a change in the ball can take from class 0's lead.
func (c *linear) reach(b Ball) (most float64) {
	for _, other := range c.weights[1:] {
		dual := distance(L2, other, c.weights[0])
		if b.Norm == Linf {
			dual = 0
			for i, w := range other {
				dual += math.Abs(float64(w - c.weights[0][i]))
			}
		}
		most = max(most, float64(b.Eps)*dual)
	}
	return most
}

func (c *linear) Logits(images []float32) (logits []float32, _ error) {
	for image := range slices.Chunk(images, len(c.weights[0])) {
		c.see(image)
		for _, weights := range c.weights {
			var logit float32
			for i, w := range weights {
				logit += w * (image[i] - 0.5)
			}
			logits = append(logits, logit)
		}
		logits[len(logits)-len(c.weights)] += c.lead
	}
	return logits, nil
}

func (c *linear) Gradient(images []float32, seed func([]float32)) error {
	logits, _ := c.Logits(images)
	seed(logits)
	clear(images)
	for at := 0; at < len(images) && !c.masks; at++ {
		for class, weights := range c.weights {
			images[at] += logits[at/len(weights)*len(c.weights)+class] * weights[at%len(weights)]
		}
	}
	return nil
}

// standing attacks two grey images.
func (c *linear) standing(t *testing.T, a Attack, b Ball) (left int) {
	t.Helper()
	grey := slices.Repeat([]float32{0.5}, b.Len())
	logits, _ := c.Logits(grey)
	q := Queue{Classifier: c, Ball: b, Attacks: []Attack{a}, Batch: 3, Tried: func(_, _, standing int) { left += standing }}
	require.NoError(t, q.Add([]Target{{grey, 0, logits, random.New(1, "a")}, {grey, 0, logits, random.New(2, "a")}}))
	require.NoError(t, q.Finish())
	return left
}

func balls(shape imageset.Shape) []Ball { return []Ball{{Linf, 0.1, shape}, {L2, 0.4, shape}} }

func TestAttacksComeCloseToTheTruthOnALinearModel(t *testing.T) {
	for _, b := range balls(imageset.Shape{Channels: 3, Height: 6, Width: 5}) {
		for _, c := range []struct {
			Attack
			classes int
			share   float64
		}{{APGD, 2, 0.999}, {TargetedAPGD, 3, 0.999}, {TargetedAPGD, 7, 0.97}, {Square, 2, 0.6}} {
			model, queries := newLinear(c.classes, b.Len()), -1 // One is for the clean logits.
			model.see = func(image []float32) {
				queries++
				require.LessOrEqual(t, distance(b.Norm, image, slices.Repeat([]float32{0.5}, b.Len())), float64(b.Eps)+1e-6)
			}
			model.lead = float32(1.001 * model.reach(b))
			assert.Equal(t, 2, model.standing(t, c.Attack, b), "%s in %s", c.Name, b.Norm)
			assert.Equal(t, 2*c.Queries(c.classes), queries)

			model.lead, queries = float32(c.share*model.reach(b)), -1
			assert.Zero(t, model.standing(t, c.Attack, b), "%s in %s", c.Name, b.Norm)
			assert.Less(t, queries, 2*c.Queries(c.classes), "what has fallen is left alone")
		}
	}
}

func TestOnlySquareSeesThroughMaskedGradients(t *testing.T) {
	for _, b := range balls(imageset.Shape{Channels: 1, Height: 8, Width: 8}) {
		model := newLinear(5, b.Len())
		model.lead, model.masks = float32(0.7*model.reach(b)), true
		assert.Equal(t, []int{2, 2, 0}, []int{model.standing(t, APGD, b), model.standing(t, TargetedAPGD, b), model.standing(t, Square, b)})
	}
}

func TestQueriesAreImagesAtAnyShapeAndEps(t *testing.T) {
	for _, shape := range []imageset.Shape{{Channels: 1, Height: 4, Width: 4}, {Channels: 3, Height: 4, Width: 19}, {Channels: 1, Height: 13, Width: 5}} {
		for _, b := range []Ball{{Linf, 0, shape}, {Linf, 1, shape}, {L2, 0, shape}, {L2, 50, shape}} {
			model := newLinear(4, b.Len())
			model.lead, model.see = 1e9, func(image []float32) { require.True(t, slices.Min(image) >= 0 && slices.Max(image) <= 1, "%+v", b) }
			for _, a := range []Attack{APGD, TargetedAPGD, Square} {
				assert.Equal(t, 2, model.standing(t, a, b))
			}
		}
	}
}

func TestAQueueFillsItsBatchesWithThoseThatStand(t *testing.T) {
	b := balls(imageset.Shape{Channels: 1, Height: 4, Width: 4})[0]
	model := newLinear(2, b.Len())
	model.lead = float32(1.5 * model.reach(b))
	var tried [][3]int
	q := Queue{Classifier: model, Ball: b, Attacks: []Attack{APGD, TargetedAPGD}, Batch: 3, Tried: func(attack, targets, standing int) {
		tried = append(tried, [3]int{attack, targets, standing})
	}}
	grey, weak := slices.Repeat([]float32{0.5}, b.Len()), slices.Repeat([]float32{0.5}, b.Len())
	for i, w := range model.weights[1] {
		weak[i] = 0.5 + float32(math.Copysign(float64(b.Eps), float64(w-model.weights[0][i])))
	}
	for range 4 {
		require.NoError(t, q.Add([]Target{{Clean: grey, Logits: []float32{1, 0}}, {Clean: weak, Logits: []float32{1, 0}}}))
	}
	require.NoError(t, q.Finish())
	assert.Equal(t, [][3]int{{0, 3, 2}, {0, 3, 1}, {1, 3, 3}, {0, 2, 1}, {1, 1, 1}}, tried)
}

func TestTheStepSizeHalvesAtThePapersCheckpoints(t *testing.T) {
	halvings := func(rises func(step int) bool, best func(step int) float64) (steps []int) {
		p := newPace(0)
		for step := 1; step <= apgdSteps; step++ {
			if p.stalls(rises(step), best(step)) {
				steps = append(steps, step)
			}
		}
		return steps
	}
	always, growing := func(int) bool { return true }, func(step int) float64 { return float64(step) }
	assert.Equal(t, []int{22, 41, 57, 70, 80, 87, 93, 99}, halvings(func(step int) bool { return step%2 == 0 }, growing))
	assert.Empty(t, halvings(always, growing))
	assert.Equal(t, []int{41, 70, 87, 99}, halvings(always, func(int) float64 { return 1 }))
}

func TestLossesGiveTheirGradients(t *testing.T) {
	logits := []float32{0.5, 3, -1, 2, 1.25, -2}
	assert.InDelta(t, (2-3)/(3-(1.25+0.5)/2), targetedDLR(1, 3)(slices.Clone(logits)), 1e-9)
	assert.InDelta(t, -1, margin(1)(slices.Clone(logits)), 0)
	assert.InEpsilon(t, math.Exp(-40), crossEntropy(0)([]float32{40, 0}), 1e-6, "a sure model's loss is not rounded to zero")
	for _, loss := range []loss{crossEntropy(1), crossEntropy(2), targetedDLR(1, 3), targetedDLR(1, 0), targetedDLR(1, 5)} {
		grad := slices.Clone(logits)
		loss(grad)
		for i := range logits {
			const h = 1.0 / 128
			above, below := slices.Clone(logits), slices.Clone(logits)
			above[i], below[i] = logits[i]+h, logits[i]-h
			assert.InDelta(t, (loss(above)-loss(below))/(2*h), grad[i], 1e-4)
		}
	}
}
