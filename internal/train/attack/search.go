package attack

import (
	"iter"
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/random"
)

// A Classifier is a model under attack.
type Classifier interface {
	// Logits returns those of a batch of images.
	Logits(images []float32) ([]float32, error)
	// Gradient lets seed replace the images' logits with a loss's gradient there, and then replaces the images with theirs.
	Gradient(images []float32, seed func(logits []float32)) error
}

// A Target is an image that the classifier has so far always got right.
type Target struct {
	Clean  []float32
	Label  int
	Logits []float32     // of the clean image
	Noise  random.Stream // its own
}

// An Attack tries to make a classifier wrong on each of some images.
type Attack struct {
	Name string
	// BlackBox says that it takes no gradients.
	BlackBox bool

	queries int // the most in one search
	// rounds returns the number of searches that an image may get, among so many classes.
	rounds func(classes int) int
	search func(b Ball, t Target, round int) search
}

// Queries returns the most times that the attack shows a classifier one target.
func (a Attack) Queries(classes int) int { return a.rounds(classes) * a.queries }

// A search works on one target. It yields a query, finds that answered, and so chooses the next. It is cut short once the
// classifier is wrong.
type search = iter.Seq[*query]

type query struct {
	image []float32
	loss  loss

	value float64   // of the loss
	grad  []float32 // of that by the image, unless the attack is black-box; valid until the next query
}

// run returns the targets that withstand the attack, in their order. Each search runs only on those that still stand.
func (a Attack) run(c Classifier, b Ball, targets []Target) (_ []Target, err error) {
	for round := 0; err == nil && len(targets) > 0 && round < a.rounds(len(targets[0].Logits)); round++ {
		targets, err = a.round(c, b, targets, round)
	}
	return targets, err
}

// round makes one search on each target, and answers their queries in batches.
func (a Attack) round(c Classifier, b Ball, targets []Target, round int) (standing []Target, _ error) {
	type attempt struct {
		Target
		*query
		next   func() (*query, bool)
		fallen bool
	}
	all := make([]*attempt, len(targets))
	for i, t := range targets {
		next, stop := iter.Pull(a.search(b, t, round))
		defer stop()
		all[i] = &attempt{Target: t, next: next}
	}
	size, classes := b.Len(), len(targets[0].Logits)
	live, batch := slices.Clone(all), make([]float32, len(all)*size)
	answer := func(logits []float32) {
		for i, at := range live {
			row := logits[i*classes:][:classes]
			at.fallen = Class(row) != at.Label
			at.value, at.grad = at.loss(row), batch[i*size:][:size]
		}
	}
	for {
		live = slices.DeleteFunc(live, func(at *attempt) bool {
			goesOn := !at.fallen
			if goesOn {
				at.query, goesOn = at.next()
			}
			return !goesOn
		})
		if len(live) == 0 {
			break
		}
		for i, at := range live {
			copy(batch[i*size:], at.image)
		}
		if err := a.ask(c, batch[:len(live)*size], answer); err != nil {
			return nil, err
		}
	}
	for _, at := range all {
		if !at.fallen {
			standing = append(standing, at.Target)
		}
	}
	return standing, nil
}

func (a Attack) ask(c Classifier, images []float32, answer func(logits []float32)) error {
	if !a.BlackBox {
		return c.Gradient(images, answer)
	}
	logits, err := c.Logits(images)
	if err == nil {
		answer(logits)
	}
	return err
}

// NoClass is the prediction from logits that overflowed. No attack can follow their gradient, so any real class
// might be counted as robust.
const NoClass = -1

// Class returns the prediction of one image's logits.
func Class(logits []float32) int {
	if greatest := slices.Max(logits); finite(greatest) {
		return slices.Index(logits, greatest)
	}
	return NoClass
}
