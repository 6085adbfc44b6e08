package train

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/report"
	"github.com/zeroshard/zeroshard/internal/rundir"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/zero"
)

// Progress hears how a run is going, from one goroutine at a time.
type Progress interface {
	// Start is called once every input has been accepted, just before the first step.
	Start(Plan)
	Step(rundir.Step)
	Epoch(Epoch)
	// Saved is called whenever the weights have been written.
	Saved()
	// Note says what the trainer has found or is about to do.
	Note(text string)
}

// A Run is one training run, and the record of its steps.
type Run struct {
	Plan Plan
	Dir  *rundir.Dir

	settings Settings
	progress Progress
	pool     *offload.Pool

	// Rank 0 alone writes these.
	steps            []rundir.Step
	epoch            epochTally
	started, stepped time.Time
	elapsed          time.Duration
}

// NewRun claims a folder for a run over a number of samples. Nothing there changes until Train has made its
// engines. The caller must Close the run.
func NewRun(settings Settings, samples int, progress Progress) (*Run, error) {
	plan := settings.Plan(samples)
	if settings.Warmup > float64(plan.span) {
		return nil, fmt.Errorf("--warmup %.0f is longer than the %d steps of all the epochs; lower it, or raise --epochs", settings.Warmup, plan.span)
	}
	dir, err := rundir.Claim(settings.Out, settings.Overwrite)
	if err != nil {
		return nil, err
	}
	pool, err := offload.NewPool(offload.Budget{Host: settings.Memory, Dir: settings.OffloadDir})
	if err != nil {
		_ = dir.Close()
		return nil, fmt.Errorf("%w; choose a writable --offload-dir", err)
	}
	return &Run{Plan: plan, Dir: dir, settings: settings, progress: progress, pool: pool}, nil
}

// Close gives up the run's memory and its folder.
func (r *Run) Close() error { return errors.Join(r.pool.Close(), r.Dir.Close()) }

// Train makes an engine on each rank, starts the run's folder with the model's config, and calls body on each rank.
func (r *Run) Train(ctx context.Context, specs []zero.Spec, modelConfig any, body func(context.Context, *Rank) error) error {
	leases := r.settings.leaseBytes(specs)
	config := r.settings.engineConfig(r.Plan.span)
	config.Memory, config.ChunkBytes = r.pool, r.settings.chunkBytes(leases)

	// This account keeps the leases' room while the engines check the budget, and then leaves it to them.
	reserved := r.pool.Open(offload.Need{Pinned: leases})
	defer reserved.Close()
	return explain(OnEngines(ctx, r.settings.Ranks, specs, config, func(ctx context.Context, group comm.Group, engine *zero.Engine) error {
		reserved.Close()
		// A barrier, so that the folder is started only if every rank has its weights.
		if err := group.Sum(ctx, nil); err != nil {
			return err
		}
		rank := &Rank{Group: group, Engine: engine, run: r}
		if rank.Leads() {
			if err := r.start(modelConfig); err != nil {
				return err
			}
		}
		return body(ctx, rank)
	}))
}

func (r *Run) start(modelConfig any) error {
	if err := r.Dir.Start(); err != nil {
		return err
	}
	if err := r.Dir.WriteJSON(rundir.Config, modelConfig); err != nil {
		return err
	}
	r.progress.Start(r.Plan)
	r.started = time.Now()
	r.stepped = r.started
	return nil
}

func (r *Run) record(step Step, tally Tally, result zero.Result, lossScale float64) error {
	now, memory, samples := time.Now(), r.pool.Stats(), float64(step.Samples)
	line := rundir.Step{
		Step: step.Number, Epoch: step.Epoch,
		Loss: rundir.Float(tally.Loss / samples), Accuracy: new(rundir.Float(tally.Correct / samples)),
		GradNorm: rundir.Float(result.GradNorm), LR: rundir.Float(result.LR), LossScale: rundir.Float(lossScale),
		Skipped: result.Skipped, Seconds: now.Sub(r.stepped).Seconds(),
		HostBytes: memory.Host.Held, DiskBytes: memory.Disk.Held,
	}
	r.steps, r.stepped, r.elapsed = append(r.steps, line), now, now.Sub(r.started)
	r.progress.Step(line)
	r.epoch.add(line, samples)
	if step.EndsEpoch {
		r.progress.Epoch(r.epoch.end())
	}
	if err := r.Dir.Log(line); err != nil || step.Number < r.Plan.Steps {
		return err
	}
	return checkEnd(r.steps, r.Plan.StepsPerEpoch)
}

// checkEnd finds a divergence that the run ended too soon for the engine to report. It looks at a whole epoch's
// worth of steps, since one that --steps cuts short may hold only a routine overflow of a dynamic loss scale.
func checkEnd(steps []rundir.Step, perEpoch int) error {
	last := steps[max(len(steps)-perEpoch, 0):]
	if slices.ContainsFunc(last, func(step rundir.Step) bool { return !step.Skipped }) {
		return nil
	}
	return fmt.Errorf("%w: the gradient was not finite from step %d to the end", zero.ErrDiverged, last[0].Step)
}

// A Summary is the part of summary.json that every trainer has.
type Summary struct {
	Steps        int     `json:"steps"`
	SkippedSteps int     `json:"skipped_steps"`
	TrainSeconds float64 `json:"train_seconds"`
	PeakBytes    Tiers   `json:"peak_bytes"`
	DiskWritten  int64   `json:"disk_written_bytes"`
	DiskRead     int64   `json:"disk_read_bytes"`
}

// Summary sums up the steps that Train took.
func (r *Run) Summary() Summary {
	memory := r.pool.Stats()
	summary := Summary{
		Steps: len(r.steps), TrainSeconds: r.elapsed.Seconds(),
		PeakBytes: Tiers{memory.Host.Peak, memory.Disk.Peak}, DiskWritten: memory.Disk.In, DiskRead: memory.Disk.Out,
	}
	for _, step := range r.steps {
		if step.Skipped {
			summary.SkippedSteps++
		}
	}
	return summary
}

// Report returns the charts of the steps that Train took, for a trainer to title and add to.
func (r *Run) Report() report.Report {
	return report.Report{Steps: r.steps, Clip: r.settings.Clip, HostBudget: r.settings.Memory}
}
