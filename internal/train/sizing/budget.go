package sizing

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/host/system"
)

const mebibyte = 1 << 20

// A Budget is a number of bytes for each kind of memory: the host's, and that of each GPU if there are any.
type Budget struct{ Host, Device int64 }

// Minimum is the Device of a budget that asks for the least with which only weights go up to a GPU, and only gradients
// come down. That is more than the least that would do.
const Minimum = -1

// Covers reports whether b has as much of each as need.
func (b Budget) Covers(need Budget) bool { return b.Host >= need.Host && b.Device >= need.Device }

func (b Budget) atLeast(need Budget) Budget {
	return Budget{max(b.Host, need.Host), max(b.Device, need.Device)}
}

func (b Budget) String() string {
	if b.Device == 0 {
		return humanize.IBytes(uint64(b.Host))
	}
	return fmt.Sprintf("%s with %s on each GPU", humanize.IBytes(uint64(b.Host)), humanize.IBytes(uint64(b.Device)))
}

// RoundUp raises a size to one that is printed exactly, so that a budget which is copied from the print is enough.
func RoundUp(bytes int64) int64 {
	unit := 1.0
	for float64(bytes) >= 1024*unit {
		unit *= 1024
	}
	if float64(bytes) < 10*unit { // Only then is a decimal shown.
		unit /= 10
	}
	return int64(math.Ceil(float64(bytes)/unit) * unit)
}

// ParseBytes reads a budget as a user writes it, such as 512MiB.
func ParseBytes(text string) (int64, error) {
	n, err := humanize.ParseBytes(text)
	// That drops commas, and would take 1,5GiB for 15GiB.
	if err != nil || n == 0 || n > humanize.PiByte || strings.Contains(text, ",") {
		return 0, fmt.Errorf("%q is not a size from 1 byte to 1PiB, such as 512MiB or 1.5GiB", text)
	}
	return int64(n), nil
}

// OrAvailable returns a budget that was asked for, and in place of 0 most of the memory that the process could have.
func OrAvailable(budget int64) (int64, error) {
	if budget > 0 {
		return budget, nil
	}
	available, err := system.AvailableMemory()
	if err != nil {
		return 0, fmt.Errorf("cannot tell how much memory is available (%w); give a budget", err)
	}
	return MostOf(available), nil
}

// MostOf returns the default budget of a process that could have so much. The rest is for the page cache and other programs.
func MostOf(available int64) int64 { return available / 10 * 9 / mebibyte * mebibyte }

// MostOfGPU returns the default budget of a process that could have so much of a GPU. The rest is for what the driver
// and cuBLAS allocate there, and for the driver's rounding of blocks.
func MostOfGPU(free int64) int64 { return max((free-max(free/16, 1<<30))/mebibyte, 1) * mebibyte }

// What a process takes outside the pool. The figures are measured ones, with some to spare.
const (
	// Program is the code, about 30 MiB once it has all run, and whatever else the Go runtime does not count as its own.
	Program  = 33 * mebibyte
	baseHeap = 14 * mebibyte // tables, the collector's records, and room for garbage
	// Idle is what a process takes before it has any work.
	Idle = Program + baseHeap

	perThread = 4 * mebibyte // kernels' scratch memory
	perTensor = 6 << 10      // its records in an engine and on a tape
	perChunk  = 20 << 10     // its pages, and the pool's history of them
)

// runtime returns what a process takes outside the pool.
func (j Job) runtime(finest chunking, threads int) int64 {
	records := int64(len(j.Specs))*perTensor + finest.count*perChunk
	kept := j.Heap + j.Heap/4 // so that the collector does not run all the time
	return Idle + j.Library + int64(max(threads, j.Local))*perThread + int64(j.Local)*records + kept
}

// saving returns what a process takes to save or load a checkpoint. Any job that trains may be told to stop and save.
func (j Job) saving() int64 {
	if j.Config.Rule == nil {
		return 0
	}
	return int64(j.Local) * checkpoint.Memory
}

// LibraryBytes allows for an MPI that took so much to start, and goes on to touch the memory that it shares with each
// rank of its machine. The figure is coarse, so that one run's least budget holds for the next.
func LibraryBytes(started int64, neighbours int) int64 {
	const growth, perNeighbour, unit = 4 * mebibyte, 4 * mebibyte, 32 * mebibyte
	return ((started+growth)/unit+1)*unit + int64(neighbours)*perNeighbour
}

// GPULibraryBytes allows for NVIDIA's libraries in a process with so many GPUs, which took so much to start. NVRTC,
// cuBLAS and NCCL become resident only as they are used, so theirs is an estimate.
func GPULibraryBytes(started int64, gpus int, nccl bool) int64 {
	const unit, compilerAndBLAS, communicator = 256 * mebibyte, 512 * mebibyte, 256 * mebibyte
	bytes := max(started/unit+1, int64(gpus))*unit + compilerAndBLAS + int64(gpus)*gpu.HostOverhead
	if nccl {
		bytes += int64(gpus) * communicator
	}
	return bytes
}

// ncclDeviceBytes allows for NCCL's buffers on each GPU, by the most that its users report: 15 MiB for each of 32 channels
// to every neighbour on an NVSwitch. Over PCIe or a network it opens far fewer channels.
func ncclDeviceBytes(ranks int) int64 {
	const communicator, perNeighbour, mostNeighbours = 512 * mebibyte, 32 * 15 * mebibyte, 7
	return communicator + int64(min(ranks-1, mostNeighbours))*perNeighbour
}
