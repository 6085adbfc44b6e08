package bridge

import (
	"cmp"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/zero"
)

// An engine knows its parameters by their position.
type engine struct {
	*zero.Engine
	group  comm.Group
	params []*zero.Param
	pass   *zero.Pass // the open one
	leases []*zero.Lease
}

type addArgs struct {
	Grads []struct {
		Param   int
		Address address
		DType   dtype
	}
}

func (e *engine) add(args addArgs) (_ none, err error) {
	if e.pass == nil {
		e.pass, err = e.Begin(ctx)
	}
	for i := 0; i < len(args.Grads) && err == nil; i++ {
		grad := args.Grads[i]
		p := e.params[grad.Param]
		err = e.pass.Add(p, grad.Address.buffer(grad.DType, p.Len()))
	}
	return none{}, err
}

// end closes the pass, if one is open.
func (e *engine) end(none) (none, error) { return none{}, e.endPass() }

func (e *engine) endPass() error {
	pass := e.pass
	if e.pass = nil; pass == nil {
		return nil
	}
	return pass.End(ctx)
}

// quiet comes before a call that changes weights.
func (e *engine) quiet() error {
	e.releaseAll()
	return e.endPass()
}

type dropArgs struct{ Params []int }

// drop forgets some parameters' gradients or, if none is named, all.
func (e *engine) drop(args dropArgs) (_ none, err error) {
	if err = e.endPass(); len(args.Params) == 0 {
		e.ZeroGrad()
	}
	for i := 0; i < len(args.Params) && err == nil; i++ {
		err = e.params[args.Params[i]].ZeroGrad(ctx)
	}
	return none{}, err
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
}

func (e *engine) step(s settings) (stepped, error) {
	err := cmp.Or(e.quiet(), e.SetClip(s.clip()))
	for group, rule := range s.groups() {
		err = cmp.Or(err, e.SetRule(group, rule))
	}
	if err != nil {
		return stepped{}, err
	}
	result, err := e.Step(ctx)
	return stepped{number(result.GradNorm), result.Skipped, result.NonFinite}, err
}

type status struct {
	LossScale number
	Updates   []int // by parameter
}

func (e *engine) status(none) (status, error) {
	s := status{LossScale: number(e.LossScale())}
	for _, p := range e.params {
		s.Updates = append(s.Updates, p.Updates())
	}
	return s, nil
}

// close is collective, unlike free.
func (e *engine) close(none) (none, error) { return none{}, cmp.Or(e.quiet(), e.Close(ctx)) }

func (e *engine) free() {
	e.releaseAll()
	e.Abort()
}
