package adversarial

import "fmt"

// FGSM training can suddenly overfit to its own attack, and lose to any stronger one. A short PGD on a fixed
// sample of the training images shows it.
const (
	probeImages = 200
	probeSteps  = 5
	collapseBy  = 0.2 - 1e-9 // 20 points, however the two accuracies were rounded
)

// A collapse is a fall in the probe's accuracy over one epoch.
type collapse struct {
	epoch    int
	from, to float64
}

func (c collapse) String() string {
	return fmt.Sprintf("Stopped early: PGD-%d accuracy fell from %.1f%% to %.1f%% in epoch %d. Keeping the weights of epoch %d.",
		probeSteps, 100*c.from, 100*c.to, c.epoch, c.epoch-1)
}

type collapseWatch struct{ previous float64 }

// observe returns nil unless the accuracy at the end of an epoch is a collapse, which the first never is.
func (w *collapseWatch) observe(epoch int, accuracy float64) *collapse {
	if w.previous-accuracy >= collapseBy {
		return &collapse{epoch, w.previous, accuracy}
	}
	w.previous = accuracy
	return nil
}
