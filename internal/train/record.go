package train

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/ranks/launch"
	"github.com/zeroshard/zeroshard/internal/train/report"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
)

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
		r.skips++
	} else {
		r.skips = 0
	}
	r.progress.Step(line)
	if s.Epoch.add(line, count); step.EndsEpoch || step.Number == r.Plan.Steps {
		r.progress.Epoch(s.Epoch.upTo(line))
	}
	if step.EndsEpoch {
		s.Epoch = epochTally{}
	}
	if err := r.dir.Log(line); err != nil || step.Number < r.Plan.Steps {
		return err
	}
	return checkEnd(step.Number, r.skips, r.Plan.StepsPerEpoch)
}

// A Summary is the part of summary.json that every trainer has.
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

// Finish has the leading process write the last results. The others wait, since a launcher may end a job when one of
// its processes exits. It is collective among them.
func (r *Run) Finish(ctx context.Context, write func(*rundir.Dir) error) error {
	ctx = context.WithoutCancel(ctx) // Little is left to do, and much would be lost.
	resident, err := system.PeakResident()
	if err != nil {
		return err
	}
	peaks, err := launch.Gather(ctx, r.Settings.Crew, "the end of the run", resident)
	if err != nil {
		return err
	}
	r.largestResident = slices.Max(peaks)
	return r.Settings.Crew.Lead(ctx, "the writing of the report", func() error { return write(r.dir) })
}

// Summary sums up all the run's steps, and the memory that the process has taken so far. It and Report are
// for the function that Finish calls.
func (r *Run) Summary() (Summary, error) {
	memory, sizes := r.machine.pools.stats(), r.machine.Sizes
	resident, err := system.PeakResident()
	s := Summary{Steps: r.state.Step, SkippedSteps: r.skipped, TrainSeconds: r.state.TrainSeconds, SentBytes: r.state.SentBytes}
	s.WorkingDir, _ = os.Getwd() // One that has been deleted leads nowhere.
	s.Budget, s.PlannedBytes, s.ResidentBytes = sizes.Budget.Host, sizes.Peak, resident
	s.LargestResident = max(r.largestResident, resident)
	s.PeakBytes = sizing.Tiers{Device: memory.Device.Peak, Host: memory.Host.Peak, Disk: memory.Disk.Peak}
	s.DiskWritten, s.DiskRead = memory.Disk.In, memory.Disk.Out
	s.DeviceBudget, s.PlannedDevice = sizes.Budget.Device, sizes.DevicePeak
	for _, g := range r.machine.gpus.open {
		s.GPUs = append(s.GPUs, g.Name())
	}
	return s, err
}

// Report returns the charts of all the run's steps, for a trainer to title and add to.
func (r *Run) Report() (report.Report, error) {
	steps, err := r.dir.Steps()
	if err == nil && len(steps) != r.state.Step-r.unlogged {
		err = fmt.Errorf("%s was changed during the run, so there is no report; the weights are whole", rundir.Metrics)
	}
	page := report.Report{Steps: steps, Clip: r.Settings.Clip, HostBudget: r.Settings.Memory}
	if r.Settings.DeviceMemory != 0 {
		page.DeviceBudget = r.machine.Sizes.Budget.Device
	}
	return page, err
}
