package adversarial

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/attack"
	"github.com/zeroshard/zeroshard/internal/train/report"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// A dryRun is one kind of pass that a rank makes. A smaller one may pack worse, so each kind gets one.
type dryRun func(c classifier, tape *ops.Tape) error

func (c classifier) blank(tape *ops.Tape, images int) *ops.Tensor {
	return tape.Full(device.Float32, 0, images, c.config.Channels, c.config.Height, c.config.Width)
}

func attacking(images int, mode nn.Mode, raise objective, weightsToo bool) dryRun {
	return func(c classifier, tape *ops.Tape) error {
		_, err := c.in(mode).inputGradient(c.blank(tape, images), raise, weightsToo)
		return err
	}
}

func learning(images int, mode nn.Mode, beta float64) dryRun {
	return func(c classifier, tape *ops.Tape) error {
		blank := func() *ops.Tensor { return c.blank(tape, images) }
		return c.in(mode).learn(blank(), blank, make([]int32, images), beta, new(train.Tally))
	}
}

// workload leaves out the heap.
func workload(config vision.Config, specs []zero.Spec, dryRuns []dryRun) sizing.Workload {
	w := sizing.Workload{Specs: specs, RecomputeLevels: config.RecomputeLevels()}
	for _, spec := range specs {
		w.Lease = max(w.Lease, int(sizing.Elements(spec)))
	}
	w.DryRun = func(ctx context.Context, engine *zero.Engine, memory ops.Options, level int) error {
		c, err := newClassifier(train.Worker{Engine: engine, Tape: memory, Recompute: level}, config)
		if err != nil {
			return err
		}
		for _, pass := range dryRuns {
			tape := c.tape(ctx, false)
			err := pass(c, tape)
			if tape.Close(); err != nil {
				return err
			}
			engine.ZeroGrad()
		}
		return nil
	}
	return w
}

// workload returns that of training.
func (j *job) workload() sizing.Workload {
	s, config, samples := &j.settings, j.model.Config, j.train.Len()
	sizes := batchSizes(samples, s.Batch)
	if last := 1 + (j.run.PlanFor(samples).Rest()-1)%s.Batch; !slices.Contains(sizes, last) { // of an epoch that was begun with other steps
		sizes = append(sizes, last)
	}
	if lone(config, sizes[0]) { // Other ranks may bring more, but a dry run has none.
		sizes = append(sizes, 2)
	}
	var dryRuns []dryRun
	for _, images := range sizes {
		raise := crossEntropy(make([]int32, images))
		if s.Beta > 0 {
			raise = divergence(make([]float32, images*config.Classes))
		}
		dryRuns = append(dryRuns,
			attacking(images, modeFor(config, images, attackModes[s.AttackMode]), raise, s.AttackBackward == "full"),
			learning(images, modeFor(config, images, nn.Training), s.Beta))
	}
	for _, images := range batchSizes(j.watched.Len(), scoreBatch(config)) {
		dryRuns = append(dryRuns, attacking(images, nn.Evaluation, crossEntropy(make([]int32, images)), false))
	}
	_, local := s.Processes.Ranks(s.Ranks)
	attacked := min(local*s.Batch*s.Accumulate, samples) + min(local*scoreBatch(config), j.watched.Len())
	w := workload(config, j.model.Specs, dryRuns)
	w.Heap, w.Prelude = j.heap(config.View(), local)+imagesHeap(config, pgdCopies*attacked), max(j.train.Opening(), j.held.Opening())
	w.Perturbs = s.AWP > 0
	return w
}

// scoringDryRuns has every size of batch, since a batch shrinks as its images fall.
func scoringDryRuns(config vision.Config, samples int) (dryRuns []dryRun) {
	for images := range min(samples, scoreBatch(config)) {
		dryRuns = append(dryRuns, attacking(images+1, nn.Evaluation, seeded(func([]float32) {}), false))
	}
	return dryRuns
}

// batchSizes returns the sizes that occur when samples are cut into batches: the full one, and that of the last.
func batchSizes(samples, batch int) []int {
	return slices.Compact([]int{min(batch, samples), 1 + (samples-1)%batch})
}

// pgdCopies is the number that PGD holds of each image: clean, attacked, and the change.
const pgdCopies = 3

func imagesHeap(config vision.Config, images int) int64 {
	return 4 * int64(config.Len()) * int64(images)
}

// scoringHeap is for the attacks of a process's ranks, and the gallery.
func scoringHeap(config vision.Config, samples, ranks int) int64 {
	batch := scoreBatch(config)
	gallery := galleryRows * 4 * config.Height * config.Width * min(batch, samples, report.RowLen)
	return imagesHeap(config, (pgdCopies+attack.Copies(len(Suites["auto"])))*min(ranks*batch, samples)) + int64(gallery)
}
