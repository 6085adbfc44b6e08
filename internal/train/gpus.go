package train

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/zeroshard/zeroshard/device/cuda"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/train/launch"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
)

// gpus are those that a process's ranks take in turn. The zero value is the CPU.
type gpus struct {
	open    []*cuda.GPU
	apart   bool  // the job has several ranks, and no two share a GPU
	started int64 // the resident bytes that opening them took
	free    int64 // this process's part of what was free on the fullest
}

// Open starts the GPUs for a job of so many ranks, unless the device is the CPU. It is collective among the
// processes. The caller must Close r, even after an error.
func (r *Resources) Open(ctx context.Context, ranks int) error {
	if r.Device != "cuda" {
		return nil
	}
	before, _ := system.PeakResident() // Where this fails, so does the run's summary.
	err := r.gpus.take(ctx, r.Processes, ranks)
	after, _ := system.PeakResident()
	r.gpus.started = after - before
	return err
}

// Close gives back what Open took.
func (r *Resources) Close() (err error) {
	for _, g := range r.gpus.open {
		err = cmp.Or(err, g.Close())
	}
	return err
}

// Processors returns the most ranks that this process can keep busy: one for each GPU that is open, or each CPU.
func (r Resources) Processors() int { return cmp.Or(len(r.gpus.open), runtime.GOMAXPROCS(0)) }

func (g *gpus) take(ctx context.Context, p launch.Processes, ranks int) error {
	visible, err := gpu.UUIDs()
	if err != nil {
		return err
	}
	ranks, local := p.Ranks(ranks)
	host, err := launch.GatherHost(ctx, p, "the sharing of GPUs", visible)
	if err != nil {
		return err
	}
	taken := inTurn(slices.Repeat(host, local))
	for _, uuid := range taken[p.HostRank():][:min(local, len(visible))] {
		opened, err := cuda.Open(slices.Index(visible, uuid))
		if err != nil {
			return err
		}
		g.open = append(g.open, opened)
	}
	// This is a barrier too: what is free must be asked once every process has its context.
	shared, err := launch.Gather(ctx, p, "the starting of GPUs", len(slices.Compact(slices.Sorted(slices.Values(taken)))) < len(taken))
	if err != nil {
		return err
	}
	if g.apart = ranks > 1 && !slices.Contains(shared, true); g.apart {
		if _, err := nvidia.LoadNCCL(); err != nil {
			return err
		}
	}
	sharers := int64(count(taken[:len(host)], taken[p.HostRank()])) // the processes on this one's GPU
	g.free = math.MaxInt64
	for _, opened := range g.open {
		free, _, err := opened.Memory()
		if err != nil {
			return err
		}
		g.free = min(g.free, free/sharers)
	}
	return nil
}

// inTurn gives each rank the first of the least taken among the GPUs that it sees. Those go by their UUIDs, since a
// launcher may show each process its own as number 0.
func inTurn(visible [][]string) (taken []string) {
	for _, uuids := range visible {
		taken = append(taken, slices.MinFunc(uuids, func(a, b string) int { return count(taken, a) - count(taken, b) }))
	}
	return taken
}

func count(taken []string, uuid string) (n int) {
	for _, other := range taken {
		if other == uuid {
			n++
		}
	}
	return n
}

// library returns the resident bytes to allow for NVIDIA's libraries.
func (g gpus) library() int64 {
	if len(g.open) == 0 {
		return 0
	}
	return sizing.GPULibraryBytes(g.started, len(g.open), g.apart)
}

// describe says where a job computes.
func (g gpus) describe(job sizing.Job, s sizing.Sizes) string {
	var names []string
	for _, opened := range g.open[:job.GPUs] {
		names = append(names, fmt.Sprintf("%v (%s)", opened.Device(), opened.Name()))
	}
	text := fmt.Sprintf("Computing on %s, within %s", english.WordSeries(names, "and"), Bytes(s.Budget.Device))
	if job.GPUs > 1 {
		text += " of each"
	}
	if s.Pinned > 0 {
		text += fmt.Sprintf(", with up to %s in pinned host memory", Bytes(s.Pinned))
	}
	switch {
	case job.NCCL:
		return fmt.Sprintf("%s. Each of the %d ranks has a GPU of its own, and they exchange through NCCL.", text, job.Ranks)
	case job.Ranks > job.GPUs:
		return text + ". Some of the job's ranks share a GPU, so they exchange without NCCL."
	}
	return text + "."
}
