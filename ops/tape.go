package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/trace"
)

// Options says where a tape computes and keeps its tensors.
type Options struct {
	// Device holds the tensors and runs the kernels. Zero is the CPU.
	Device device.Device
	// Allocator provides the device's memory. Zero asks the system for every tensor, which is slow in a
	// loop: see [Cache].
	Allocator Allocator
	// SaveHook takes over values that only the graph still needs. Zero leaves them where they are.
	SaveHook SaveHook
	// NoGrad records no graph and saves nothing, for evaluation.
	NoGrad bool
}

// An Allocator provides a tape's memory. Free is given exactly what Alloc returned, while work queued on
// the device may still use it: it may be reused at once, but only by later work on that device.
type Allocator struct {
	Alloc func(t device.DType, n int) (device.Buffer, error)
	Free  func(device.Buffer)
}

// A SaveHook keeps saved values somewhere else, such as on disk, between forward and backward.
type SaveHook struct {
	// Pack is called when the last tensor that views a saved buffer is freed, at most once for each buffer.
	// The buffer goes back to the allocator when Pack returns.
	Pack func(ctx context.Context, values device.Buffer) (handle any, err error)
	// Unpack writes the values to dst, for each operator whose gradient rules read them, or that is recomputed from them.
	Unpack func(ctx context.Context, handle any, dst device.Buffer) error
	// Discard is the last call for a handle.
	Discard func(handle any)
}

// A Tape is the scope of one computation. It owns the tensors made on it, records their graph, and keeps the
// first error. It is for one goroutine at a time.
type Tape struct {
	ctx      context.Context
	options  Options
	track    *trace.Track
	storages []*storage
	nodes    []*node // in order of creation, so a node comes after its inputs
	err      error

	recomputing bool // results get recipes
}

var errClosed = errors.New("the tape is closed")

// NewTape starts a computation, which fails at its next operator once ctx is done. The caller must Close it.
func NewTape(ctx context.Context, options Options) *Tape {
	t := &Tape{ctx: ctx, options: options, track: trace.From(ctx)}
	allocator, hook := &t.options.Allocator, options.SaveHook
	if allocator.Alloc == nil && allocator.Free == nil {
		*allocator = Allocator{options.Device.Alloc, options.Device.Free}
	}
	if allocator.Alloc == nil || allocator.Free == nil {
		t.Fail(errors.New("an Allocator needs both Alloc and Free"))
	}
	if (hook.Pack == nil) != (hook.Unpack == nil) || (hook.Pack == nil) != (hook.Discard == nil) {
		t.Fail(errors.New("a SaveHook needs all of Pack, Unpack and Discard"))
	}
	return t
}

// Context returns the context that the tape was made with.
func (t *Tape) Context() context.Context { return t.ctx }

// Err returns the first error on the tape. A closed tape always has one.
func (t *Tape) Err() error { return t.err }

// Fail makes err the tape's error, unless it has one already. It returns a placeholder, for an operator to
// return in place of its result.
func (t *Tape) Fail(err error) *Tensor {
	if t.err == nil {
		t.err = err
	}
	return &Tensor{tape: t}
}

// Close frees every tensor and the graph. It may be called again.
func (t *Tape) Close() {
	t.Fail(errClosed)
	for _, s := range t.storages {
		s.holders, s.savers, s.recipe = 0, 0, nil
		s.settle()
	}
	t.storages, t.nodes = nil, nil
}

// failf fails the tape in the name of an operator.
func (t *Tape) failf(op, format string, args ...any) *Tensor {
	return t.Fail(fmt.Errorf("%s: %w", op, fmt.Errorf(format, args...)))
}

// ready reports whether op may go on to use the given tensors, and fails the tape if not.
func (t *Tape) ready(op string, tensors ...*Tensor) bool {
	if t.ctx.Err() != nil {
		t.failf(op, "%w", context.Cause(t.ctx))
	}
	for _, x := range tensors {
		switch {
		case t.err != nil:
			return false
		case x == nil:
			t.failf(op, "a tensor is nil")
		case x.tape != t:
			t.failf(op, "the tensor %v belongs to another tape", x)
		case x.storage == nil:
			t.failf(op, "the tensor %v has been freed", x)
		}
	}
	return t.err == nil
}

// requireFloats is ready for an operator that does arithmetic. Since the first error sticks, and [Tape.Apply] does nothing
// after it, an operator needs the answer only before it looks into a tensor that may be nil.
func (t *Tape) requireFloats(op string, tensors ...*Tensor) bool {
	if !t.ready(op, tensors...) {
		return false
	}
	for _, x := range tensors {
		if !x.dtype.IsFloat() {
			t.failf(op, "the tensor %v is not of a floating type", x)
		}
	}
	return t.err == nil
}

// failed returns the result of an operator that the tape was not ready for.
func (t *Tape) failed() *Tensor { return &Tensor{tape: t} }
