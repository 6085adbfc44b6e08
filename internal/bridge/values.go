package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/zero"
)

// valuesArgs name some of a parameter's values, and where Python has them. All but weights are float32.
type valuesArgs struct {
	Param     int
	What      string    // weights, master, grad or state
	Addresses []address // one, or one for each kind of state, of which 0 skips that kind
	Updates   *int      // that a written state is the result of, if their number changes
}

// acquire leases a parameter's weights until release. It returns no address if the budget has no room for them, or if
// they are quantised.
func (e *engine) acquire(args valuesArgs) (address, error) {
	p := e.params[args.Param]
	if p.Encoding().IsQuantised() {
		return 0, nil
	}
	defer e.group.transport.readAlone()()
	lease, err := p.Acquire(ctx)
	if errors.Is(err, offload.ErrNoRoom) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	e.leases = append(e.leases, lease)
	return addressOf(lease.Buffer()), nil
}

func (e *engine) release(none) error {
	e.releaseAll()
	return nil
}

func (e *engine) releaseAll() {
	for _, lease := range e.leases {
		lease.Release()
	}
	e.leases = nil
}

func (args valuesArgs) floats(p *zero.Param) (lists [][]float32) {
	for _, a := range args.Addresses {
		values, _ := a.buffer(dtype(device.Float32), p.Len()).HostFloats()
		lists = append(lists, values)
	}
	return lists
}

func (args valuesArgs) weights(p *zero.Param) device.Buffer {
	return args.Addresses[0].buffer(dtype(p.DType()), p.Len())
}

func (e *engine) read(args valuesArgs) error {
	if args.What == "grad" {
		if err := e.endPass(); err != nil {
			return err
		}
	}
	defer e.group.transport.readAlone()()
	switch p := e.params[args.Param]; args.What {
	case "grad":
		return p.ReadGradAlone(ctx, args.floats(p)[0])
	case "weights":
		return readWeights(p, args.weights(p))
	case "master":
		return p.ReadMaster(ctx, args.floats(p)[0])
	case "state":
		return p.ReadState(ctx, args.floats(p)...)
	}
	return fmt.Errorf("there is no %q to read", args.What)
}

func (e *engine) write(args valuesArgs) error {
	if err := e.makeIdle(); err != nil {
		return err
	}
	switch p := e.params[args.Param]; args.What {
	case "weights":
		return writeWeights(p, args.weights(p))
	case "master":
		return writeMasterAlone(p, args.floats(p)[0])
	case "state":
		return p.WriteState(ctx, *cmp.Or(args.Updates, new(p.Updates())), args.floats(p)...)
	case "grad":
		return p.WriteGrad(ctx, args.floats(p)[0])
	}
	return fmt.Errorf("there is no %q to write", args.What)
}

func readWeights(p *zero.Param, dst device.Buffer) error {
	if floats, ok := dst.HostFloats(); ok || p.Len() == 0 {
		return p.ReadWeights(ctx, floats)
	}
	return bySlab(p, func(slab *zero.Param, at int, floats []float32) error {
		return cmp.Or(slab.ReadWeights(ctx, floats), dst.Slice(at, at+len(floats)).WriteFloats(floats))
	})
}

func writeWeights(p *zero.Param, src device.Buffer) error {
	if floats, ok := src.HostFloats(); ok || p.Len() == 0 {
		return p.WriteWeights(ctx, floats)
	}
	return bySlab(p, func(slab *zero.Param, at int, floats []float32) error {
		return cmp.Or(src.Slice(at, at+len(floats)).ReadFloats(floats), slab.WriteWeights(ctx, floats))
	})
}

// writeMasterAlone leaves the weights as they are. So the master counts wherever they are its rounding by the next step.
func writeMasterAlone(p *zero.Param, master []float32) error {
	return bySlab(p, func(slab *zero.Param, at int, weights []float32) error {
		if err := slab.ReadWeights(ctx, weights); err != nil {
			return err
		}
		return cmp.Or(slab.WriteMaster(ctx, master[at:][:len(weights)]), slab.WriteWeights(ctx, weights))
	})
}

// bySlab calls visit on each slab of p, with the position of its first element and room for its values.
func bySlab(p *zero.Param, visit func(slab *zero.Param, at int, room []float32) error) error {
	var room []float32
	at := 0
	for _, slab := range p.Slabs() {
		room = slices.Grow(room[:0], slab.Len())[:slab.Len()]
		if err := visit(slab, at, room); err != nil {
			return err
		}
		at += slab.Len()
	}
	return nil
}
