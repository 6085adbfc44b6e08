package zero_test

import (
	"cmp"
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
)

// reference plays a script in float64 with no chunks and no ranks, in the plainest way.
type reference struct {
	*script
	params []plainParam
	count  int
	steps  int
	trace  []float64
}

type plainParam struct {
	w, sum, m, v, peak []float64       // sum is nil while there is no gradient
	edits              map[int]float32 // of the weights, since the last update
	updates            int
}

func schedule(step int) float64 { return 1 / float64(1+step) }

func playReference(s *script) []float64 {
	r := &reference{script: s}
	for i, p := range s.Params {
		n := p.Rows * p.Width
		r.params = append(r.params, plainParam{w: make([]float64, n), m: make([]float64, n), v: make([]float64, n), peak: make([]float64, n), edits: map[int]float32{}})
		r.setMaster(region{Param: i}, s.initial(i))
	}
	for _, o := range s.Ops {
		r.apply(o)
	}
	for i, p := range r.params {
		r.follow(i)
		r.trace = append(r.trace, p.w...)
	}
	return r.trace
}

func (r *reference) apply(o op) {
	switch o.Kind {
	case "backward":
		for rank, adds := range o.Adds {
			for _, add := range adds {
				for i, g := range r.values(add, r.Scale) {
					r.sums(add)[i] += float64(g)
				}
			}
			if r.Counted {
				r.count += o.Counts[rank]
			}
		}
	case "step":
		if r.step(); !r.Keeps {
			r.zeroGrad()
		}
	case "zero grad":
		r.zeroGrad()
	case "norm":
		norm, _, _ := r.norms()
		r.trace = append(r.trace, norm)
	case "read grad":
		width, sum := r.Params[o.Target.Param].Width, r.params[o.Target.Param].sum
		for i := o.Target.Lo * width; i < o.Target.Hi*width; i++ {
			if sum == nil {
				r.trace = append(r.trace, 0)
			} else {
				r.trace = append(r.trace, sum[i]/r.divisor())
			}
		}
	case "write grad":
		for i, g := range r.values(o.Target, 1) {
			r.sums(o.Target)[i] = float64(g) * r.divisor()
		}
	case "write master":
		r.setMaster(o.Target, r.values(o.Target, 1))
	case "write weights":
		p := r.Params[o.Target.Param]
		for i, w := range rounded(r.values(o.Target, 1), p.Precision) {
			r.params[o.Target.Param].edits[o.Target.Lo*p.Width+i] = w
		}
	}
}

// follow gives a parameter's master those edits that are not its rounding.
func (r *reference) follow(param int) {
	p := &r.params[param]
	for i, w := range p.edits {
		if rounded([]float32{float32(p.w[i])}, r.Params[param].Precision)[0] != w {
			p.w[i] = float64(w)
		}
	}
	clear(p.edits)
}

func (r *reference) sums(at region) []float64 {
	p := &r.params[at.Param]
	if p.sum == nil {
		p.sum = make([]float64, len(p.w))
	}
	return p.sum[at.Lo*r.Params[at.Param].Width:]
}

func (r *reference) setMaster(at region, values []float32) {
	p := r.Params[at.Param]
	if p.Frozen && p.Precision != device.Float32 {
		values = rounded(values, p.Precision)
	}
	for i, w := range values {
		r.params[at.Param].w[at.Lo*p.Width+i] = float64(w)
		delete(r.params[at.Param].edits, at.Lo*p.Width+i)
	}
}

func (r *reference) zeroGrad() {
	r.count = 0
	for i := range r.params {
		r.params[i].sum = nil
	}
}

func (r *reference) divisor() float64 { return float64(cmp.Or(r.count, r.Ranks)) * r.Scale }

// norms returns NaN and the parameter at fault if the gradient is not finite, and otherwise -1 for that.
func (r *reference) norms() (l2, largest float64, fault int) {
	for i, p := range r.params {
		for _, sum := range p.sum {
			g := sum / r.divisor()
			if math.IsInf(g, 0) {
				return math.NaN(), math.NaN(), i
			}
			l2, largest = l2+g*g, max(largest, math.Abs(g))
		}
	}
	return math.Sqrt(l2), largest, -1
}

func (r *reference) step() {
	l2, largest, fault := r.norms()
	if r.trace = append(r.trace, l2, largest, float64(fault)); fault >= 0 {
		return
	}
	factor, limit := 1.0, math.Inf(1)
	switch r.ClipBy {
	case "norm":
		factor = min(1, clipBound/(l2+1e-6))
	case "max":
		factor = min(1, clipBound/(largest+1e-6))
	case "value":
		limit = clipBound
	}
	for k := range r.params {
		p := &r.params[k]
		if p.sum != nil {
			p.updates++
			r.follow(k)
		}
		for i, sum := range p.sum {
			p.update(r.Rules[r.Params[k].Rule], schedule(r.steps), i, max(-limit, min(limit, sum/r.divisor()*factor)))
		}
	}
	r.steps++
}

func (p *plainParam) update(rule optim.Rule, factor float64, i int, g float64) {
	w, m, v, t := &p.w[i], &p.m[i], &p.v[i], float64(p.updates)
	switch rule := rule.(type) {
	case optim.SGD:
		if rule.Maximize {
			g = -g
		}
		g += rule.WeightDecay * *w
		if *m = rule.Momentum**m + (1-rule.Dampening)*g; t == 1 {
			*m = g
		}
		if rule.Nesterov {
			*w -= rule.LR * factor * (g + rule.Momentum**m)
		} else {
			*w -= rule.LR * factor * *m
		}
	case optim.AdamW:
		*w *= 1 - rule.LR*factor*rule.WeightDecay
		rule.WeightDecay = 0
		p.update(optim.Adam(rule), factor, i, g)
	case optim.Adam:
		g += rule.WeightDecay * *w
		*m = rule.Beta1**m + (1-rule.Beta1)*g
		*v = rule.Beta2**v + (1-rule.Beta2)*g*g
		if p.peak[i] = max(p.peak[i], *v); rule.AMSGrad {
			v = &p.peak[i]
		}
		*w -= rule.LR * factor * *m / (1 - math.Pow(rule.Beta1, t)) / (math.Sqrt(*v/(1-math.Pow(rule.Beta2, t))) + rule.Eps)
	case optim.Custom:
		*m += g
		*w -= rule.LR * factor * *m / (t + float64(i%3))
	}
}
