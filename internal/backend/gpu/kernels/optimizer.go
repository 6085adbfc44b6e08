package kernels

import (
	"encoding/binary"
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/backend/norm"
)

var (
	adamKernel    = gpu.Define[compute.Adam](updateSource, "adam")
	amsgradKernel = gpu.Define[compute.Adam](updateSource, "amsgrad")
)

func adam(w *gpu.Work, k compute.Adam) {
	kernel := adamKernel
	if k.Peak.Len() > 0 {
		kernel = amsgradKernel
	}
	kernel.Each(w, fours(k.Master), k)
}

// A tallied sum is one of runs of Width values, each of which starts a new block of squares.
type talliedSum struct {
	compute.Accumulate
	Width  int
	Blocks int           // of squares, in all
	Result device.Buffer // a tally, or absent
}

var accumulateKernel = gpu.Define[talliedSum](accumulateSource, "accumulate")

// reported is the kernel's Tally.
type reported struct {
	Squares   [len(norm.Tally{}.Squares)]uint64
	Max       float32
	NonFinite uint32
}

func measureRows(w *gpu.Work, k compute.MeasureRows) {
	accumulate(w, compute.Accumulate{Dst: k.Src, Keep: true, Tally: k.Tally}, k.Width)
}

func accumulate(w *gpu.Work, k compute.Accumulate, width int) {
	// The kernel is written for so many threads. Few blocks of them make few atomic sums, whose order does not matter.
	const threads, threadsPerBlockOfSquares, mostBlocks = 256, 16, 1 << 13
	args := talliedSum{Accumulate: k, Width: width}
	if k.Tally != nil {
		args.Result = w.Result(binary.Size(reported{}), func(data []byte) {
			var r reported
			_, _ = binary.Decode(data, binary.LittleEndian, &r) // It has just that size.
			*k.Tally = norm.Tally{}
			k.Tally.Merge(&norm.Tally{Squares: r.Squares, Max: r.Max, NonFinite: r.NonFinite != 0})
		})
	}
	if n := k.Dst.Len(); n > 0 {
		args.Blocks = n / width * ceilDiv(width, norm.Block)
		accumulateKernel.Launch(w, min(ceilDiv(args.Blocks*threadsPerBlockOfSquares, threads), mostBlocks), threads, args)
	}
}

var (
	convertKernel = gpu.Define[compute.Convert](convertSource, "convert")
	fillKernel    = gpu.Define[compute.Fill](convertSource, "fill")
)

func convert(w *gpu.Work, k compute.Convert) {
	if k.Dst.DType() == k.Src.DType() {
		w.Copy(k.Dst, k.Src)
		return
	}
	convertKernel.Each(w, fours(k.Dst), k)
}

func fill(w *gpu.Work, k compute.Fill) {
	if math.Float32bits(k.Value) == 0 {
		w.Clear(k.Dst)
		return
	}
	fillKernel.Each(w, fours(k.Dst), k)
}
