package train

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/train/launch"
	"github.com/zeroshard/zeroshard/internal/train/report"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
)

// An Epoch holds sums over the steps of one, so far.
type Epoch struct {
	Count   float64      `json:"count"` // of samples or tokens
	Loss    rundir.Float `json:"loss"`
	Correct rundir.Float `json:"correct"`
	Skipped int          `json:"skipped"`
	Seconds float64      `json:"seconds"`
}

func (e *Epoch) add(step rundir.Step, count float64) {
	e.Count += count
	e.Loss += step.Loss * rundir.Float(count)
	e.Seconds += step.Seconds
	if step.Skipped {
		e.Skipped++
	}
	if step.Accuracy != nil {
		e.Correct += *step.Accuracy * rundir.Float(count)
	}
}

// record completes and writes a step's line, whose loss is a mean over count samples or tokens. Rank 0 has sent
// so many bytes in all.
func (r *Run) record(step Step, line rundir.Step, count float64, sent int64) error {
	now, memory := time.Now(), r.machine.pools.stats()
	line.Step, line.Epoch, line.Seconds = step.Number, step.Epoch, now.Sub(r.stepped).Seconds()
	line.DeviceBytes, line.HostBytes, line.DiskBytes = memory.Device.Held, memory.Host.Held, memory.Disk.Held
	line.SentBytes = sent - r.sent
	r.stepped, r.sent = now, sent
	s := &r.state
	s.Position = Position{step.Number, s.Samples + step.Samples}
	s.SentBytes += line.SentBytes
	s.TrainSeconds += line.Seconds
	if line.Skipped {
		r.skipped++
	}
	r.progress.Step(line)
	if s.Epoch.add(line, count); step.EndsEpoch || step.Number == r.Plan.Steps {
		r.progress.Epoch(s.Epoch, line)
	}
	if step.EndsEpoch {
		s.Epoch = Epoch{}
	}
	return r.dir.Log(line)
}

// A Summary is the part of summary.json that every trainer has. A trainer's own embeds it.
type Summary struct {
	WorkingDir   string  `json:"working_directory"` // from which the settings' paths start
	Steps        int     `json:"steps"`
	SkippedSteps int     `json:"skipped_steps"`
	TrainSeconds float64 `json:"train_seconds"`
	SentBytes    int64   `json:"sent_bytes"` // by rank 0, in the steps
	// LargestResident is the peak of the process that took most. The rest are the leading process's.
	LargestResident int64 `json:"largest_resident_bytes"`
	// Budget is --memory or what stood in for it. The process was to peak at PlannedBytes, and did at ResidentBytes.
	Budget        int64        `json:"memory_budget_bytes"`
	PlannedBytes  int64        `json:"planned_resident_bytes"`
	ResidentBytes int64        `json:"peak_resident_bytes"`
	PeakBytes     sizing.Tiers `json:"peak_bytes"` // in the pool
	DiskWritten   int64        `json:"disk_written_bytes"`
	DiskRead      int64        `json:"disk_read_bytes"`
	// GPUs are the leading process's. DeviceBudget is --device-memory or what stood in for it.
	GPUs          []string `json:"gpus,omitzero"`
	DeviceBudget  int64    `json:"device_budget_bytes,omitzero"`
	PlannedDevice int64    `json:"planned_device_bytes,omitzero"`
}

// Results are a trainer's summary, which has this method by embedding a [Summary].
type Results interface{ common() *Summary }

func (s *Summary) common() *Summary { return s }

// finish has the leading process write the report and then the summary, which marks a finished run. The others wait,
// since a launcher may end a job when one of its processes exits.
func (r *Run) finish(ctx context.Context, results Results, annotate func(*report.Report)) error {
	ctx = context.WithoutCancel(ctx) // Little is left to do, and much would be lost.
	resident, err := system.PeakResident()
	if err != nil {
		return err
	}
	peaks, err := launch.Gather(ctx, r.Processes, "the end of the run", resident)
	if err != nil {
		return err
	}
	return r.Processes.Lead(ctx, "the writing of the report", func() error {
		s := results.common()
		r.summarise(s)
		page, err := r.charts()
		if err != nil {
			return err
		}
		annotate(&page)
		if err := r.dir.Write(rundir.Report, page.WritePNG); err != nil {
			return err
		}
		if r.task.Card != nil {
			if err := r.dir.WriteCard(r.task.Card()); err != nil {
				return err
			}
		}
		if s.ResidentBytes, err = system.PeakResident(); err != nil { // only now, for the memory that drawing took
			return err
		}
		s.LargestResident = max(slices.Max(peaks), s.ResidentBytes)
		return r.dir.WriteJSON(rundir.Summary, results)
	})
}

// summarise fills in all but the resident sizes. PlannedBytes may already hold that of what followed the training.
func (r *Run) summarise(s *Summary) {
	memory, sizes := r.machine.pools.stats(), r.machine.Sizes
	s.WorkingDir, _ = os.Getwd() // One that has been deleted leads nowhere.
	s.Steps, s.SkippedSteps, s.TrainSeconds, s.SentBytes = r.state.Step, r.skipped, r.state.TrainSeconds, r.state.SentBytes
	s.Budget, s.PlannedBytes = sizes.Budget.Host, max(s.PlannedBytes, sizes.Peak)
	s.PeakBytes = sizing.Tiers{Device: memory.Device.Peak, Host: memory.Host.Peak, Disk: memory.Disk.Peak}
	s.DiskWritten, s.DiskRead = memory.Disk.In, memory.Disk.Out
	s.DeviceBudget, s.PlannedDevice = sizes.Budget.Device, sizes.DevicePeak
	for _, g := range r.gpus.open {
		s.GPUs = append(s.GPUs, g.Name())
	}
}

// charts returns the report of all the run's steps, with the first and last evaluations, which metrics.jsonl lacks.
func (r *Run) charts() (report.Report, error) {
	steps, err := r.dir.Steps()
	if err == nil && len(steps) != r.state.Step-r.unlogged {
		err = fmt.Errorf("%s was changed during the run, so there is no report; the weights are whole", rundir.Metrics)
	}
	page := report.Report{Steps: steps, Clip: r.Clip, HostBudget: r.Memory}
	if r.DeviceMemory != 0 {
		page.DeviceBudget = r.machine.Sizes.Budget.Device
	}
	for _, e := range *cmp.Or(r.task.Evaluations, new(Evaluations)) {
		if e.Step == 0 {
			page.FirstEvalLoss = &e.Loss
		} else if n := len(steps); n > 0 && steps[n-1].Step == e.Step {
			steps[n-1].EvalLoss = &e.Loss
		}
	}
	return page, err
}
