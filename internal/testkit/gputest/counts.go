package gputest

import (
	"encoding/json"

	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

// Counts say how often a program asked each thing of the stand-in's GPUs.
type Counts map[Count]float64

// A Count is a kind of request.
type Count string

// The kinds of request.
const (
	Launches      Count = "launches" // of kernels, and calls of cuBLAS
	BytesUp       Count = "bytes up"
	BytesDown     Count = "bytes down"
	Waits         Count = "waits"         // of any thread of the host, for work that no earlier wait had covered
	Registrations Count = "registrations" // of host memory, and their undoing
	Float32FLOP   Count = "float32 FLOP"  // of cuBLAS
	HalfFLOP      Count = "16-bit FLOP"   // of cuBLAS, and of the tensor cores in kernels that are carried out
)

// LaunchesOf counts those of one kernel, by its name in CUDA C.
func LaunchesOf(kernel string) Count { return Count("launches of " + kernel) }

// A Counter is the stand-in's own interface.
type Counter struct {
	// SkipWork says whether to leave out all work, and have each download give zeros. Then a GPU has 80 GiB.
	SkipWork func(skip bool) `c:"standinSkipWork"`
	JSON     func() string   `c:"standinCounts"`
}

// NewCounter loads the stand-in, for which ZEROSHARD_CUDA must be set. The bindings then find it.
func NewCounter() (*Counter, error) {
	if err := loadStandIn(); err != nil {
		return nil, err
	}
	return nvidia.Bind[Counter]("the stand-in", "build it", libraries[0])
}

// Take returns the counts since it was last called.
func (c *Counter) Take() (counts Counts, err error) {
	err = json.Unmarshal([]byte(c.JSON()), &counts)
	return counts, err
}
