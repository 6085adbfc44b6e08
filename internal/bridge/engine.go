package bridge

import (
	"cmp"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/zero"
)

// An engine knows its parameters by their position.
type engine struct {
	*zero.Engine
	group  *group
	params []*zero.Param
	pass   *zero.Pass // the open one
	leases []*zero.Lease
	file   *safetensors.Folder // the source of frozen weights, if any
}

type addArgs struct {
	Grads []struct {
		Param   int
		Address address
		DType   dtype
	}
}

func (e *engine) add(args addArgs) (err error) {
	if e.pass == nil {
		e.pass, err = e.Begin(ctx)
	}
	for i := 0; i < len(args.Grads) && err == nil; i++ {
		grad := args.Grads[i]
		p := e.params[grad.Param]
		err = e.pass.Add(p, grad.Address.buffer(grad.DType, p.Len()))
	}
	return err
}

// end closes the pass, if one is open, and lists the parameters that any rank has given a gradient.
func (e *engine) end(none) ([]int, error) {
	err := e.endPass()
	return e.given(), err
}

func (e *engine) given() []int {
	given := []int{}
	for i, p := range e.params {
		if p.HasGrad() {
			given = append(given, i)
		}
	}
	return given
}

func (e *engine) endPass() error {
	pass := e.pass
	if e.pass = nil; pass == nil {
		return nil
	}
	return pass.End(ctx)
}

// makeIdle comes before a call that changes weights.
func (e *engine) makeIdle() error {
	e.releaseAll()
	return e.endPass()
}

type paramsArgs struct{ Params []int }

// drop forgets some parameters' gradients or, if none is named, all.
func (e *engine) drop(args paramsArgs) (err error) {
	if err = e.endPass(); len(args.Params) == 0 {
		err = cmp.Or(err, e.group.meet("the clearing of gradients")) // One may still be reading them.
		e.ZeroGrad()
	}
	for i := 0; i < len(args.Params) && err == nil; i++ {
		err = e.params[args.Params[i]].ZeroGrad(ctx)
	}
	return err
}

func (e *engine) gradNorm(none) (number, error) {
	if err := e.endPass(); err != nil {
		return 0, err
	}
	norm, err := e.GradNorm(ctx)
	return number(norm), err
}

type stepped struct {
	GradNorm  number
	Skipped   bool
	NonFinite string
	Given     []int // as from end
}

func (e *engine) step(s settings) (stepped, error) {
	err := cmp.Or(e.makeIdle(), e.SetClip(s.clip()))
	for group, rule := range s.groups() {
		err = cmp.Or(err, e.SetRule(group, rule))
	}
	if err != nil {
		return stepped{}, err
	}
	result, err := e.Step(ctx)
	return stepped{number(result.GradNorm), result.Skipped, result.NonFinite, e.given()}, err
}

// updates returns some parameters' counts.
func (e *engine) updates(args paramsArgs) (counts []int, _ error) {
	for _, i := range args.Params {
		counts = append(counts, e.params[i].Updates())
	}
	return counts, nil
}

type scale struct {
	State   clip.ScaleState
	Carried float64 // by the gradient, which may be from before the state changed
}

func (e *engine) scale(none) (scale, error) { return scale{e.ScaleState(), e.LossScale()}, nil }

func (e *engine) setScale(state clip.ScaleState) error {
	if err := e.SetScaleState(state); err != nil {
		return argumentError{err}
	}
	return nil
}

// close is collective, unlike free.
func (e *engine) close(none) error { return cmp.Or(e.makeIdle(), e.Close(ctx)) }

func (e *engine) free() {
	e.releaseAll()
	if e.Abort(); e.file != nil {
		_ = e.file.Close() // It was only read.
	}
}
