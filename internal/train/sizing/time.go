package sizing

import (
	"cmp"
	"context"
	"math"
	"math/bits"
	"reflect"
	"runtime"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
	"github.com/zeroshard/zeroshard/internal/host/swap"
	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/zero"
)

// StepSeconds estimates a step of one process on the CPU, in which each rank makes some passes so many times over.
// A dry run counts the step's work by kind, and a little of each kind is then timed on this machine: the swap file's in SwapDir.
// The estimate is 0 if it needs that, and the folder cannot be written.
func (j Job) StepSeconds(ctx context.Context, s Sizes, passes Passes, times float64) (float64, error) {
	amounts, repeats := map[probe]float64{}, times*float64(j.Local)
	_, err := j.dryRunAt(ctx, s.Recompute, s.Activations.Saved > 0, func(ctx context.Context, engine *zero.Engine, memory ops.Options, level int) error {
		if err := passes(ctx, engine, memory, level); err != nil {
			return err
		}
		repeats = 1 // The ranks share the update.
		_, err := engine.Step(ctx)
		return err
	}, func(k driver.Kernel) {
		kind, amount := classify(k)
		amounts[kind] += amount * repeats
	})
	var computing, swapping float64
	for kind, amount := range amounts {
		if err := cmp.Or(err, context.Cause(ctx)); err != nil {
			return 0, err
		}
		computing += amount * kind.seconds()
	}
	if read, written := j.DiskTraffic(s); read > 0 && err == nil {
		if swapping, err = swapSeconds(j.SwapDir, read, written); err != nil {
			return 0, nil //nolint:nilerr // The rest of a plan holds, and is what the owner of a full disk most needs.
		}
	}
	// The disk works behind the processors, but unevenly, and its checksums and system calls take their time.
	return computing + swapping, err
}

// A probe is a small piece of work that stands for all of its kind.
type probe interface {
	// seconds times it.
	seconds() float64
}

// classify returns the probe that stands for a kernel, and how many of those its work is.
func classify(kernel driver.Kernel) (probe, float64) {
	switch k := kernel.(type) {
	case compute.MatMul:
		p := product{rounded(k.M), rounded(k.N), rounded(k.K), k.TransA, k.TransB, k.A.DType(), k.B.DType()}
		return p, float64(k.M) * float64(k.N) * float64(k.K) / float64(p.m*p.n*p.k)
	case compute.Attention:
		return attentionLike(k.AttentionPlan, k.Lengths, false)
	case compute.AttentionGrad:
		return attentionLike(k.AttentionPlan, k.Lengths, true)
	}
	return stream{}, float64(bufferBytes(reflect.ValueOf(kernel))) / (3 * streamBytes)
}

// rounded keeps the kinds of product few, and each small. Beyond its limit a product's speed does not change.
func rounded(size int) int { return min(1<<bits.Len(uint(max(size-1, 0))), 1024) }

func bufferBytes(kernel reflect.Value) (bytes int) {
	for _, field := range kernel.Fields() {
		switch b := field.Interface().(type) {
		case device.Buffer:
			bytes += b.Size()
		case []device.Buffer:
			for _, one := range b {
				bytes += one.Size()
			}
		}
	}
	return bytes
}

// fastest times a few kernels that fresh returns, each on memory of its own, and returns the least time.
func fastest[K driver.Kernel](fresh func() K) float64 {
	const runs = 3
	var kernels [runs]K
	for i := range kernels {
		kernels[i] = fresh()
	}
	least := math.Inf(1)
	for _, k := range kernels {
		start := time.Now()
		k.Run()
		least = min(least, time.Since(start).Seconds())
	}
	return least
}

// zeros returns memory that has been written, so that using it causes no page fault.
func zeros(t device.DType, n int) device.Buffer {
	b := device.Bytes(make([]byte, t.Bytes(n))).As(t).Slice(0, n)
	compute.Fill{Dst: b}.Run()
	return b
}

type product struct {
	m, n, k        int
	transA, transB bool
	a, b           device.DType
}

func (p product) seconds() float64 {
	return fastest(func() compute.MatMul {
		return compute.MatMul{
			C: zeros(p.a, p.m*p.n), A: zeros(p.a, p.m*p.k), B: zeros(p.b, p.k*p.n), M: p.m, N: p.n, K: p.k, TransA: p.transA, TransB: p.transB,
		}
	})
}

type attention struct {
	compute.AttentionPlan
	backward bool
}

// scores counts those of one head, the masked ones too.
func scores(p compute.AttentionPlan, lengths []int) (n float64) {
	if lengths == nil {
		lengths = slices.Repeat([]int{p.Seq}, p.Batch)
	}
	for _, length := range lengths {
		n += float64(length) * float64(length)
	}
	return n
}

func attentionLike(p compute.AttentionPlan, lengths []int, backward bool) (probe, float64) {
	scores := scores(p, lengths)
	like := compute.AttentionPlan{Batch: runtime.GOMAXPROCS(0), Heads: min(p.Heads/p.KVHeads, 2), KVHeads: 1, Dim: p.Dim, Causal: true, Scale: 1}
	like.Seq = min(rounded(int(scores)/(p.Batch*p.Seq)), 512)
	return attention{like, backward}, scores * float64(p.Heads) / float64(like.Batch*like.Heads*like.Seq*like.Seq)
}

func (p attention) seconds() float64 {
	heads := func(n int) compute.Heads { return compute.Heads{Buffer: zeros(device.Float32, p.Batch*p.Seq*n*p.Dim)} }
	return fastest(func() driver.Kernel {
		y, q, k, v, logSums := heads(p.Heads), heads(p.Heads), heads(1), heads(1), zeros(device.Float32, p.Batch*p.Seq*p.Heads)
		if !p.backward {
			return compute.Attention{Y: y, Q: q, K: k, V: v, LogSums: logSums, AttentionPlan: p.AttentionPlan}
		}
		return compute.AttentionGrad{
			DQ: heads(p.Heads), DK: heads(1), DV: heads(1), DY: heads(p.Heads), Y: y, Q: q, K: k, V: v, LogSums: logSums, AttentionPlan: p.AttentionPlan,
		}
	})
}

// A stream stands for every kernel that is bound by memory.
type stream struct{}

const streamBytes = 8 << 20 // in each of its three buffers

func (stream) seconds() float64 {
	return fastest(func() compute.Map {
		const n = streamBytes / 4
		return compute.Map{Func: compute.MapAdd, Dst: zeros(device.Float32, n), A: zeros(device.Float32, n), B: zeros(device.Float32, n)}
	})
}

// swapSeconds estimates the time to read and write so many bytes of a swap file, from a few blocks of one.
func swapSeconds(dir string, read, written int64) (seconds float64, err error) {
	const blocks, size = 32, 4 << 20
	file, err := swap.Create(system.Nearest(dir)) // A plan leaves no folder behind.
	if err != nil {
		return 0, err
	}
	defer file.Close()
	block := hostmem.Allocator{}.Allocate(size)
	defer hostmem.Allocator{}.Free(block)
	slots := make([]*swap.Slot, blocks)
	for i := 0; i < blocks && err == nil; i++ {
		slots[i], err = file.Reserve(size)
	}
	each := func(bytes int64, move func(*swap.Slot, []byte) error) {
		start := time.Now()
		for i := 0; i < blocks && err == nil; i++ {
			err = move(slots[i], block)
		}
		seconds += time.Since(start).Seconds() * float64(bytes) / (blocks * size)
	}
	each(0, file.Write) // A run's blocks have been written before.
	each(written, file.Write)
	each(read, file.Read)
	return seconds, err
}
