package sizing

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/engine/update"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/zero"
)

// Tiers holds a number of bytes for each tier.
type Tiers struct {
	Device int64 `json:"device"`
	Host   int64 `json:"host"`
	Disk   int64 `json:"disk"`
}

// pinned is the room that a rank must be sure of where it computes.
func (s Sizes) pinned() int64 { return s.working() + s.Engine.Least + s.Lease }

func (s Sizes) working() int64 { return s.Activations.Need().Pinned }

// stored is what a rank keeps in whichever tier has room.
func (s Sizes) stored() int64 {
	return s.Engine.Kept() + s.Engine.Backups + s.Activations.Need().Stored
}

// returning is what a pass puts down and takes up again, besides activations: a tied weight's gradient, and the weights of
// the layers that it is computing again. Those that the pool fetches ahead must not push them out.
func (j Job) returning(s Sizes) int64 {
	bytes := 2*s.Lease + 8*s.Engine.Chunk
	if i := slices.IndexFunc(j.Specs, func(spec zero.Spec) bool { return spec.Name == j.Tied }); i >= 0 && !j.Specs[i].Frozen {
		bytes += 4 * Elements(j.Specs[i])
	}
	return bytes
}

// staging is the room that a rank on a GPU must be sure of on the host, for the chunks that are updated there and
// the pages on their way to and from the disk.
func (s Sizes) staging() int64 { return s.Engine.Least + s.Activations.Need().Largest }

// need returns what a rank takes of the pool, with so many more bytes beside those that it computes on.
func (j Job) need(s Sizes, more int64) Budget {
	if j.GPUs == 0 {
		return Budget{Host: s.pinned() + more}
	}
	return Budget{Host: s.staging(), Device: s.pinned() + more}
}

// sharers returns the number of ranks on the process's fullest GPU. Every rank is sized as one of those.
func (j Job) sharers() int64 { return int64(1 + (j.Local-1)/max(j.GPUs, 1)) }

// deviceOverhead returns what a process takes of a GPU outside the pool.
func (j Job) deviceOverhead() int64 {
	if j.NCCL {
		return gpu.DeviceOverhead + ncclDeviceBytes(j.Ranks)
	}
	return int64(min(j.GPUs, 1)) * gpu.DeviceOverhead
}

// least returns the least budget for some sizes, in a process that takes so much outside the pool.
func (j Job) least(s Sizes, outside int64) Budget {
	rank := j.need(s, 0)
	least := Budget{outside + max(int64(j.Local)*rank.Host, j.Prelude), j.deviceOverhead() + j.sharers()*rank.Device}.atLeast(j.Afterwards)
	least.Host = offload.PageSize(int(least.Host))
	return least
}

// room returns a rank's part of the pools' caps.
func (j Job) room(pool Budget) Budget {
	return Budget{pool.Host / int64(j.Local), pool.Device / j.sharers()}
}

// Placement estimates where a rank's weights, gradients, optimizer state and saved activations lie.
func (j Job) Placement(s Sizes) Tiers {
	room, need := j.room(s.Pool), j.need(s, 0)
	device := min(max(room.Device-need.Device, 0), s.stored())
	host := min(max(room.Host-need.Host, 0), s.stored()-device)
	return Tiers{device, host, s.stored() - device - host}
}

// poolPeak returns the most that the pools hold at once.
func (j Job) poolPeak(s Sizes) Budget {
	local, placed := int64(j.Local), j.Placement(s)
	if j.GPUs == 0 {
		return Budget{Host: min(j.demand(s, local, placed.Disk > 0), s.Pool.Host)}
	}
	spilled := placed.Host + placed.Disk
	peak := Budget{Device: min(j.demand(s, j.sharers(), spilled > 0), s.Pool.Device)}
	if spilled > 0 {
		backings := min(placed.Device, s.Engine.Weights) // Weights keep their place on the host while they are on the GPU.
		peak.Host = min(withSpares(local*(spilled+backings+s.staging())), s.Pool.Host)
	}
	return peak
}

// demand returns the most that some ranks would hold where they compute, if they had the room.
func (j Job) demand(s Sizes, ranks int64, spills bool) int64 {
	rank := s.working() + s.Lease + s.Engine.Passing + s.stored()
	if !spills { // otherwise updates wait, and their gradients with them
		rank -= j.neverTogether(s)
	}
	return withSpares(ranks * rank)
}

// withSpares adds the frames that a pool keeps spare.
func withSpares(bytes int64) int64 { return bytes + min(bytes/8, 16*mebibyte) }

// neverTogether returns how much of what a rank stores takes turns in the same memory.
func (j Job) neverTogether(s Sizes) (bytes int64) {
	gradients, sharers := s.Engine.Gradients, int64(j.Ranks)
	if j.Config.Stage == zero.Stage1 && j.Ranks > 1 {
		// A rank's own sums go, a chunk at a time, as they become its shard's.
		shard := gradients / (sharers + 1)
		bytes, gradients, sharers = max(shard-s.Engine.Chunk, 0), gradients-shard, 1
	}
	if j.Passes == 1 {
		// Backward drops saved values as it makes gradients, but for the head's, which come first.
		var head int64
		for _, spec := range j.Specs {
			head = max(head, 4*Elements(spec))
		}
		bytes += max(min(gradients, s.Activations.Saved)-(head+2*s.Engine.Chunk)/sharers, 0)
	}
	return bytes
}

// DiskTraffic estimates the bytes that a process reads and writes in a step.
func (j Job) DiskTraffic(s Sizes) (read, written int64) {
	if s.Disk == 0 {
		return 0, 0
	}
	e, passes, saved := s.Engine, int64(j.Passes), s.Activations.Saved
	// With no room to spare, a pass reads the weights forward and backward and adds to the gradient, and the update
	// reads and writes the rest.
	read = passes*(2*e.Weights+e.Gradients+saved) + e.Masters + e.State
	written = passes*(e.Gradients+saved) + e.Trained + e.Masters + e.State
	// What stays in memory saves its share of that.
	share := float64(j.Local) * float64(j.Placement(s).Disk) / float64(s.stored())
	return int64(share * float64(read)), int64(share * float64(written))
}

// NetworkTraffic estimates the bytes that a rank receives from the others in a step. It sends as many.
func (j Job) NetworkTraffic(s Sizes) int64 {
	var whole int64
	for _, spec := range j.Specs {
		passes, uses := int64(j.Passes), int64(1)
		if spec.Name == j.Tied {
			uses = 2
		}
		gathers := uses + 1 // forward and backward
		if s.repeatsProducts {
			gathers++
		}
		weights, gradient := int64(spec.KeptAs(j.Config.Precision).Bytes(int(Elements(spec)))), 4*Elements(spec)
		switch {
		case j.Config.Stage == zero.Stage3 && spec.Frozen:
			whole += passes * gathers * weights
		case j.Config.Stage == zero.Stage3:
			whole += passes * (gathers*weights + uses*gradient)
		case spec.Frozen:
		case j.Config.Stage == zero.Stage2:
			whole += passes*uses*gradient + weights
		default:
			whole += gradient + weights
		}
	}
	return whole / int64(j.Ranks) * int64(j.Ranks-1)
}

// CheckpointBytes returns a close upper bound on one checkpoint of all the ranks, without the trainer's own state.
// During a save there are two. The job must train, by one rule, and have passed [Fit].
func (j Job) CheckpointBytes() int64 {
	rule, _ := update.Compile(j.Config.Rule)
	if j.Config.Average > 0 {
		rule.State = append(slices.Clone(rule.State), update.AverageState)
	}
	var params []checkpoint.Param
	for _, spec := range j.Specs {
		param := checkpoint.Param{Name: spec.Name, Shape: spec.Shape, DType: device.Float32, State: rule.State, StateTypes: rule.StateTypes}
		if spec.Frozen || spec.Kind == zero.Buffer {
			param.DType, param.State = spec.KeptAs(j.Config.Precision), nil
		}
		if !j.OmitsSources || spec.Source.DType == 0 {
			params = append(params, param)
		}
	}
	return checkpoint.Size(params, j.Ranks) + int64(len(j.Specs)-len(params))*checkpoint.ReferenceBytes
}
