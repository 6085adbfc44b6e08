package sizing

import (
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
)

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
