package attack

import "slices"

// A Queue takes targets through some attacks, each of which gets those that have withstood the ones before. It lets targets wait
// until they fill a batch, since a model takes little less time for a few images than for many. What an image meets does not
// depend on which others share its batch.
type Queue struct {
	Classifier Classifier
	Ball       Ball
	Attacks    []Attack
	Batch      int
	// Tried hears how many targets an attack has just had, and how many of them withstood it.
	Tried func(attack, targets, standing int)

	waiting map[int][]Target // by attack
}

// Copies returns the most images that a queue holds for each place of its batch, if it has so many attacks.
func Copies(attacks int) int {
	const searching = 6
	return searching + 1 + attacks
}

// Add takes copies of at most a batch of targets.
func (q *Queue) Add(targets []Target) error {
	targets = slices.Clone(targets)
	for i, t := range targets {
		targets[i].Clean, targets[i].Logits = slices.Clone(t.Clean), slices.Clone(t.Logits)
	}
	return q.advance(targets, q.Batch)
}

// Finish attacks all that still wait.
func (q *Queue) Finish() error { return q.advance(nil, 1) }

// advance passes targets on from attack to attack, each of which runs if it has at least so many.
func (q *Queue) advance(targets []Target, least int) error {
	if q.waiting == nil {
		q.waiting = map[int][]Target{}
	}
	for i, a := range q.Attacks {
		waiting := slices.Concat(q.waiting[i], targets)
		for targets = nil; len(waiting) >= least; {
			n := min(len(waiting), q.Batch)
			standing, err := a.run(q.Classifier, q.Ball, waiting[:n])
			if err != nil {
				return err
			}
			q.Tried(i, n, len(standing))
			targets, waiting = append(targets, standing...), waiting[n:]
		}
		q.waiting[i] = slices.Clone(waiting)
	}
	return nil
}
