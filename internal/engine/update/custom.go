package update

import (
	"errors"
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/optim"
)

const (
	maxStates = 16
	pieceLen  = 8 << 10 // small enough for a piece to stay in cache between its copies
)

func custom(r optim.Custom, faults *fault.Fields) Rule {
	faults.That(r.Name != "", "Name", `""`, "set")
	faults.That(r.States >= 0 && r.States <= maxStates, "States", r.States, fmt.Sprint("from 0 to ", maxStates))
	faults.That(r.Update != nil, "Update", nil, "set")
	var state []string
	for i := range min(r.States, maxStates) {
		state = append(state, fmt.Sprint(r.Name, ".", i))
	}
	var staging []float32
	return Rule{LR: r.LR, MaxLR: math.MaxFloat32, State: state, SeesParam: true, Apply: func(a Args) error {
		if staging == nil {
			staging = make([]float32, (2+r.States)*pieceLen)
		}
		for lo := 0; lo < a.Master.Len(); lo += pieceLen {
			if err := applyOnHost(r.Update, a, lo, min(lo+pieceLen, a.Master.Len()), staging); err != nil {
				return fmt.Errorf("rule %q on %q: %w", r.Name, a.Param, err)
			}
		}
		if a.Weights.Len() > 0 {
			compute.Launch(a.On, compute.Convert{Dst: a.Weights, Src: a.Master})
		}
		return nil
	}}
}

// applyOnHost runs a user's function on copies of elements lo up to hi, so that it works whatever the device.
func applyOnHost(update func(optim.Piece), a Args, lo, hi int, staging []float32) error {
	buffers := append([]device.Buffer{a.Grad, a.Master}, a.State...)
	copies := make([][]float32, len(buffers))
	var err error
	for i, b := range buffers {
		copies[i] = staging[i*pieceLen:][: hi-lo : hi-lo]
		err = errors.Join(err, b.Slice(lo, hi).ReadFloats(copies[i]))
	}
	if err != nil {
		return err
	}
	for i, g := range copies[0] {
		copies[0][i] = max(-a.Limit, min(g*a.Scale, a.Limit))
	}
	err = fault.Recover(func() error {
		update(optim.Piece{
			Param: a.Param, Offset: a.Offset + lo, Step: a.Step, LR: a.LR,
			Grad: copies[0], Weights: copies[1], State: copies[2:],
		})
		return nil
	})
	for i := 1; i < len(buffers) && err == nil; i++ {
		err = buffers[i].Slice(lo, hi).WriteFloats(copies[i])
	}
	return err
}
