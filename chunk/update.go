package chunk

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/host/trace"
	"github.com/zeroshard/zeroshard/offload"
)

// An Update is what a step has decided for one fragment. The zero Update leaves it alone.
type Update struct {
	// Apply is called on each run of this rank's elements that has a gradient.
	Apply func(Operands) error
	// Follow has the master first take in changes that were made to 16-bit weights.
	Follow bool
	// Like, unless it is nil, is equal for updates that do the same to an element, whatever its tensor and offset. Such
	// fragments are one run if no padding lies between them, so that an accelerator has few kernels to launch.
	Like any
}

// Operands are the buffers for updating consecutive elements of one tensor.
type Operands struct {
	On           device.Device
	Offset       int // of the first element, in the tensor
	Master, Grad device.Buffer
	State        []device.Buffer
	Weights      device.Buffer // receives the new master in a 16-bit type; empty if the model sees the master
}

// A claim is the gradient that an update will read. It outlasts the ledger's reset.
type claim struct {
	pages  int  // how many of the gradient's planes hold it; with none there is nothing to update
	absent bool // it is zeros, which have yet to be written to the first plane
	// eachRun finds the rows that have a gradient. It is nil if that is every element of the fragment.
	eachRun func(held *Pins, apply applyRun) error
}

type applyRun func(r Range, grad device.Buffer) error

type queuedUpdate struct {
	Update
	claim
	fragment *Fragment
	run      Range // the fragment's own elements, and those of the earlier ones that it has joined; empty if a later one has
}

// joins reports whether u can take over the run of the update before it.
func (u queuedUpdate) joins(before queuedUpdate) bool {
	return u.Like != nil && u.Like == before.Like && u.Follow == before.Follow && u.run.Lo == before.run.Hi && !u.fragment.Chunk.External
}

// Changes reports whether a step changes the chunk, given which tensors have a gradient on any rank.
func (c *Chunk) Changes(has func(tensor int) bool) bool {
	return slices.ContainsFunc(c.Fragments, func(f *Fragment) bool { return has(f.Tensor) && c.gradient.claim(f).pages > 0 })
}

// QueueUpdate records what a step has decided for each fragment in this rank's shard. Until [Chunk.RunUpdate], no plane
// can be pinned. The update needs the gradient's values and not its ledger, so the gradient can be reset at once.
func (c *Chunk) QueueUpdate(decide func(*Fragment) Update) {
	c.must(queueUpdate)
	overwrites := true // all of the weights, without reading them
	for _, f := range c.Fragments {
		if f.Own().Len() == 0 {
			continue
		}
		u := queuedUpdate{Update: decide(f), fragment: f, run: f.Own()}
		if u.Apply != nil {
			u.claim = c.gradient.claim(f)
			if last := len(c.queued) - 1; last >= 0 && u.joins(c.queued[last]) {
				u.run.Lo, c.queued[last].run = c.queued[last].run.Lo, Range{}
			}
			c.queued = append(c.queued, u)
		}
		overwrites = overwrites && u.Apply != nil && u.eachRun == nil && !u.Follow
	}
	if overwrites && len(c.queued) > 0 && c.Master != c.Weights && c.Weights.Span == c.Shard {
		c.Weights.page.Discard() // or they would be read back from disk for nothing
	}
}

// RunUpdate carries out the queued update, on the device where the optimizer's state lives.
func (c *Chunk) RunUpdate(ctx context.Context) error {
	c.must(runUpdate)
	queued, grads := c.queued, c.gradient.planes()
	c.queued = queued[:0]
	held := Pins{Account: c.account}
	defer held.Release()
	if c.Ledger.Empty() {
		defer held.discard(grads)
	}
	held.Near(offload.Write, c.private(), append([]*Plane{c.Weights}, grads[:queued[0].pages]...)...)
	var patched []*Plane
	change := offload.Write
	if u := queued[0]; u.eachRun != nil && u.fragment.HasState { // Only the rows that it reaches need go back to disk.
		change, patched = offload.Patch, append([]*Plane{c.Weights}, c.private()...)
	}
	master, weights := held.pin(c.Master, change), held.pin(c.Weights, change)
	access := offload.Read
	if slices.ContainsFunc(queued, func(u queuedUpdate) bool { return u.absent }) {
		access = offload.Write
	}
	grad, state := held.pin(grads[0], access), make([]View, len(c.Optimizer))
	for i, p := range c.Optimizer {
		state[i] = held.pin(p, change)
	}
	if held.Err != nil {
		return held.Err
	}

	defer trace.From(ctx).Begin(trace.Compute, "update").End()
	var u queuedUpdate
	operands := Operands{On: grad.Buffer.Device(), State: make([]device.Buffer, len(state))}
	apply := func(r Range, grad device.Buffer) error {
		operands.Offset, operands.Master, operands.Grad = u.fragment.Offset(r.Lo), master.At(r), grad
		if c.Master != c.Weights {
			operands.Weights = weights.At(r)
		}
		if u.Follow {
			compute.Launch(operands.On, compute.Follow{Master: operands.Master, Weights: operands.Weights})
		}
		for i, values := range state {
			operands.State[i] = values.At(r)
		}
		held.changed(patched, r)
		return u.Apply(operands)
	}
	for _, u = range queued {
		for i := 0; i < len(state) && !u.fragment.HasState; i++ {
			state[i].Fill(u.fragment.Own(), 0)
		}
		u.fragment.HasState = true
		if u.absent {
			grad.Fill(u.fragment.Own(), noGradient)
		}
		var err error
		if u.eachRun != nil {
			err = u.eachRun(&held, apply)
		} else if u.run.Len() > 0 {
			err = apply(u.run, grad.At(u.run))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Discard drops any queued update and the values of all planes, for a caller that is about to overwrite them. They would
// otherwise be read from disk for nothing.
func (c *Chunk) Discard() {
	c.queued = nil
	discard(slices.Concat(c.Updated(), c.gradientPlanes()))
}

// Cast rounds a range of the master into the weights, unless they are the same memory.
func (c *Chunk) Cast(master, weights View, r Range) {
	if c.Master != c.Weights {
		compute.Launch(master.Buffer.Device(), compute.Convert{Dst: weights.At(r), Src: master.At(r)})
	}
}
