package adversarial

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/report"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// A dryRun is one kind of pass that a rank makes. A smaller one may pack worse, so each kind gets one.
type dryRun struct {
	images int
	mode   nn.Mode
	// It learns, or else it attacks, with or without the weights' gradients.
	learns, weightsToo bool
}

func (r dryRun) run(ctx context.Context, c classifier) error {
	tape := ops.NewTape(ctx, c.memory)
	defer tape.Close()
	x, labels := tape.Full(device.Float32, 0, r.images, c.config.Channels, c.config.Height, c.config.Width), make([]int32, r.images)
	if r.learns {
		return c.in(r.mode).learn(x, labels, new(train.Tally))
	}
	_, err := c.in(r.mode).inputGradient(x, labels, r.weightsToo)
	return err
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
		for _, r := range dryRuns {
			if err := r.run(ctx, c); err != nil {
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
		attack, learn := s.modes(config, images)
		dryRuns = append(dryRuns,
			dryRun{images: images, mode: attack, weightsToo: s.AttackBackward == "full"},
			dryRun{images: images, mode: learn, learns: true})
	}
	_, local := s.Processes.Ranks(s.Ranks)
	heap := j.heap(config.View(), local) + attackHeap(config, min(local*s.Batch*s.Accumulate, samples))
	if probed := min(probeImages, samples); s.EarlyStop {
		dryRuns = append(dryRuns, scoringDryRuns(config, probed)...)
		heap += scoringHeap(config, probed, local)
	}
	w := workload(config, j.model.Specs, dryRuns)
	w.Heap, w.Prelude = heap, max(j.train.Opening(), j.held.Opening())
	return w
}

func scoringDryRuns(config vision.Config, samples int) (dryRuns []dryRun) {
	for _, images := range batchSizes(samples, scoreBatch(config)) {
		dryRuns = append(dryRuns, dryRun{images: images, mode: nn.Evaluation})
	}
	return dryRuns
}

// batchSizes returns the sizes that occur when samples are cut into batches: the full one, and that of the last.
func batchSizes(samples, batch int) []int {
	return slices.Compact([]int{min(batch, samples), 1 + (samples-1)%batch})
}

// attackHeap is for so many images under attack at once.
func attackHeap(config vision.Config, images int) int64 {
	const copies = 3 // in float32: clean, attacked, and the change
	return copies * 4 * int64(config.Len()) * int64(images)
}

// scoringHeap is for the attacks of a process's ranks, and the gallery.
func scoringHeap(config vision.Config, samples, ranks int) int64 {
	batch := scoreBatch(config)
	gallery := galleryRows * 4 * config.Height * config.Width * min(batch, samples, report.RowLen)
	return attackHeap(config, min(ranks*batch, samples)) + int64(gallery)
}
