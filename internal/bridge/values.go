package bridge

import (
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/compute"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/zero"
)

// valuesArgs name some of a parameter's values, and where Python has them. All but weights are float32.
type valuesArgs struct {
	Param     int
	What      string    // weights, master, grad or state
	Addresses []address // one, or one for each kind of state
	Updates   int       // that a written state is the result of
}

// acquire leases a parameter's weights until release. It returns no address if the budget has no room for them.
func (e *engine) acquire(args valuesArgs) (address, error) {
	lease, err := e.params[args.Param].Acquire(ctx)
	if errors.Is(err, offload.ErrNoRoom) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	e.leases = append(e.leases, lease)
	return addressOf(lease.Buffer()), nil
}

func (e *engine) release(none) (none, error) {
	e.releaseAll()
	return none{}, nil
}

func (e *engine) releaseAll() {
	for _, lease := range e.leases {
		lease.Release()
	}
	e.leases = nil
}

func (args valuesArgs) floats(p *zero.Param) (lists [][]float32) {
	for _, a := range args.Addresses {
		lists = append(lists, a.floats(p.Len()))
	}
	return lists
}

func (args valuesArgs) weights(p *zero.Param) device.Buffer {
	return args.Addresses[0].buffer(dtype(p.DType()), p.Len())
}

func (e *engine) read(args valuesArgs) (_ none, err error) {
	switch p := e.params[args.Param]; args.What {
	case "weights":
		err = readWeights(p, args.weights(p))
	case "master":
		err = p.ReadMaster(ctx, args.floats(p)[0])
	case "state":
		err = p.ReadState(ctx, args.floats(p)...)
	case "grad":
		if err = e.endPass(); err == nil {
			err = p.ReadGrad(ctx, args.floats(p)[0])
		}
	default:
		err = fmt.Errorf("there is no %q to read", args.What)
	}
	return none{}, err
}

// readWeights goes by way of the master, which takes none of the room that leases may have used up.
func readWeights(p *zero.Param, dst device.Buffer) error {
	if floats, ok := dst.HostFloats(); ok || p.Len() == 0 {
		return p.ReadMaster(ctx, floats)
	}
	return bySlab(p, dst, func(_ *zero.Param, master []float32, weights device.Buffer) error { return weights.WriteFloats(master) })
}

// writeWeights keeps the master's finer value wherever a 16-bit weight has not changed.
func writeWeights(p *zero.Param, src device.Buffer) error {
	if floats, ok := src.HostFloats(); ok || p.Len() == 0 {
		return p.WriteMaster(ctx, floats)
	}
	return bySlab(p, src, func(slab *zero.Param, master []float32, weights device.Buffer) error {
		compute.Follow{Master: device.Floats(master), Weights: weights}.Run()
		return slab.WriteMaster(ctx, master)
	})
}

// refine gives a 16-bit parameter a master, wherever that leaves its weights as they are.
func refine(p *zero.Param, master []float32) error {
	weights := device.Halves(p.DType(), make([]uint16, p.Len()))
	if err := readWeights(p, weights); err != nil {
		return err
	}
	compute.Follow{Master: device.Floats(master), Weights: weights}.Run()
	return p.WriteMaster(ctx, master)
}

// bySlab calls visit on each slab of p, with a copy of its master and its share of a buffer that matches p.
func bySlab(p *zero.Param, whole device.Buffer, visit func(slab *zero.Param, master []float32, share device.Buffer) error) error {
	var master []float32
	for _, slab := range p.Slabs() {
		master = slices.Grow(master[:0], slab.Len())[:slab.Len()]
		if err := slab.ReadMaster(ctx, master); err != nil {
			return err
		}
		if err := visit(slab, master, whole.Slice(0, slab.Len())); err != nil {
			return err
		}
		whole = whole.Slice(slab.Len(), whole.Len())
	}
	return nil
}

func (e *engine) write(args valuesArgs) (none, error) {
	err := e.quiet()
	if err != nil {
		return none{}, err
	}
	switch p := e.params[args.Param]; args.What {
	case "weights":
		err = writeWeights(p, args.weights(p))
	case "master":
		err = refine(p, args.floats(p)[0])
	case "state":
		err = p.WriteState(ctx, args.Updates, args.floats(p)...)
	case "grad":
		err = p.WriteGrad(ctx, args.floats(p)[0])
	default:
		err = fmt.Errorf("there is no %q to write", args.What)
	}
	return none{}, err
}
