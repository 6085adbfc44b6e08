// Package optim describes update rules and learning-rate schedules.
//
// A [Rule] is a plain value, which an engine copies. It holds no state: the engine keeps each rule's state,
// sharded and offloaded with the weights. In the equations, w is a weight, g its gradient after
// unscaling and clipping, and t the number of updates that its parameter has had, this one included.
//
// A [Schedule] scales the rate of every rule, step by step.
package optim

// A Rule is a value of type [AdamW], [AdamW8bit], [Adam], [SGD] or [Custom].
type Rule interface{ isRule() }

// AdamW is Adam with decoupled weight decay, as torch.optim.AdamW has it:
//
//	w = w · (1 − LR·WeightDecay)
//	m = Beta1·m + (1 − Beta1)·g
//	v = Beta2·v + (1 − Beta2)·g²
//	w = w − LR · m/(1 − Beta1^t) / (√(v/(1 − Beta2^t)) + Eps)
//
// With AMSGrad it keeps a third state, the largest v so far, which takes the place of v in the last line:
//
//	p = max(p, v)
//
// With Maximize it ascends: g = −g comes before everything else.
type AdamW struct {
	LR, Beta1, Beta2, Eps, WeightDecay float64
	AMSGrad, Maximize                  bool
}

// NewAdamW returns AdamW with PyTorch's defaults, which include a weight decay of 0.01.
func NewAdamW(lr float64) AdamW {
	rule := AdamW(NewAdam(lr))
	rule.WeightDecay = 0.01
	return rule
}

// AdamW8bit is [AdamW] with m and v kept in about a byte each instead of four, in blocks of 64 with a scale each.
// A step uses their new values before they are rounded. It has no AMSGrad, and keeps a sparse parameter's in float32.
// A checkpoint of either rule loads under the other.
type AdamW8bit AdamW

// NewAdamW8bit returns AdamW8bit with the defaults of [NewAdamW].
func NewAdamW8bit(lr float64) AdamW8bit { return AdamW8bit(NewAdamW(lr)) }

// Adam is torch.optim.Adam. It differs from [AdamW] in its first line, which is
//
//	g = g + WeightDecay·w
//
// Maximize negates g before that, so the decay still pulls w towards zero.
type Adam struct {
	LR, Beta1, Beta2, Eps, WeightDecay float64
	AMSGrad, Maximize                  bool
}

// NewAdam returns Adam with PyTorch's defaults.
func NewAdam(lr float64) Adam { return Adam{LR: lr, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8} }

// SGD is torch.optim.SGD. With no momentum it keeps no state, and b is g whatever the dampening.
//
//	g = −g                               with Maximize
//	g = g + WeightDecay·w
//	b = g                                if t is 1, and after that
//	b = Momentum·b + (1 − Dampening)·g
//	w = w − LR·b                         or, with Nesterov,
//	w = w − LR·(g + Momentum·b)
//
// Nesterov needs momentum, and no dampening.
type SGD struct {
	LR, Momentum, WeightDecay float64
	Nesterov                  bool
	Dampening                 float64
	Maximize                  bool
}

// NewSGD returns plain gradient descent.
func NewSGD(lr float64) SGD { return SGD{LR: lr} }

// Custom is a rule of your own. It must treat each element by itself, because it sees a parameter in pieces
// whose edges depend on the ranks and the chunk size.
type Custom struct {
	// Name identifies the rule. Ranks check that they agree on it, and a checkpoint's state loads only under the same one.
	Name string
	LR   float64
	// States is the number of float32 values kept for each weight, at most 16. They start at zero.
	States int
	// Update changes a piece's weights and state in place. An engine makes one call at a time, but in-process
	// ranks call at once. It must not call an engine, nor keep the slices.
	//
	// With state on disk it runs some time after Step has returned. So what changes from step to step must come from
	// the Piece, and not from a variable that the training loop sets.
	Update func(Piece)
}

// A Piece is consecutive elements of one parameter, as a [Custom] rule sees them. The slices have one length.
type Piece struct {
	Param  string // the parameter's name
	Offset int    // of the first element in the parameter
	Step   int    // t: 1 at the parameter's first update
	LR     float64

	Weights []float32
	Grad    []float32
	State   [][]float32
}

func (AdamW) isRule()     {}
func (AdamW8bit) isRule() {}
func (Adam) isRule()      {}
func (SGD) isRule()       {}
func (Custom) isRule()    {}
