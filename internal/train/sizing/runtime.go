package sizing

const mebibyte = 1 << 20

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
