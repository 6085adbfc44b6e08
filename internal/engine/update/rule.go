package update

import (
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/optim"
)

// A Rule is an optim.Rule that has been checked.
type Rule struct {
	// Description is equal for rules that compute the same thing.
	Description string
	LR          float64
	// MaxLR is the highest rate at which the numbers that the rule gives its kernel fit in float32.
	MaxLR float64
	// State names the values that the rule keeps for each weight. Checkpoints know them by these names.
	State      []string
	StateTypes chunk.StateTypes // but in a sparse parameter, whose rows are updated apart and so cannot share a scale
	// SeesParam says that Apply reads the Param and Offset of its Args. Otherwise those may span several parameters.
	SeesParam bool
	Apply     func(Args) error
}

// Args are the buffers and numbers for updating consecutive elements of one parameter.
type Args struct {
	chunk.Operands
	Scale, Limit float32 // the gradient is multiplied by Scale, then clamped to ±Limit
	LR           float64
	Step         int
	Param        string
}

// Compile checks rule, and names each of its bad fields.
func Compile(rule optim.Rule) (Rule, error) {
	var faults fault.Fields
	var compiled Rule
	switch r := rule.(type) {
	case optim.AdamW:
		compiled = adam(optim.Adam(r), true, &faults)
	case optim.AdamW8bit:
		compiled = adamW8bit(r, &faults)
	case optim.Adam:
		compiled = adam(r, false, &faults)
	case optim.SGD:
		compiled = sgd(r, &faults)
	case optim.Custom:
		compiled = custom(r, &faults)
		r.Update = nil // its address differs from process to process
		rule = r
	default:
		return Rule{}, fmt.Errorf("%T is not a rule: pass an optim.AdamW, AdamW8bit, Adam, SGD or Custom by value", rule)
	}
	faults.UpTo("LR", compiled.LR, compiled.MaxLR)
	compiled.Description = fmt.Sprintf("%T%+v", rule, rule)
	return compiled, faults.Err()
}

func adam(r optim.Adam, decoupled bool, faults *fault.Fields) Rule {
	faults.That(r.Beta1 >= 0 && r.Beta1 < 1, "Beta1", r.Beta1, "in [0, 1)")
	faults.That(r.Beta2 >= 0 && r.Beta2 < 1, "Beta2", r.Beta2, "in [0, 1)")
	faults.That(float32(r.Eps) > 0 && r.Eps <= math.MaxFloat32, "Eps", r.Eps, "a positive float32 (NewAdam and NewAdamW set it)")
	faults.UpTo("WeightDecay", r.WeightDecay, math.MaxFloat32)
	gain := 1.0 // the most by which the rate is multiplied
	if r.Beta1 < 1 {
		gain = max(gain, 1/(1-r.Beta1))
	}
	if decoupled {
		gain = max(gain, r.WeightDecay)
	}
	state := []string{"exp_avg", "exp_avg_sq"}
	if r.AMSGrad {
		state = append(state, "max_exp_avg_sq")
	}
	return Rule{LR: r.LR, MaxLR: math.MaxFloat32 / gain, State: state, Apply: func(a Args) error {
		k := compute.Adam{Master: a.Master, Grad: a.Grad, Mean: a.State[0], Variance: a.State[1], Weights: a.Weights}
		if r.AMSGrad {
			k.Peak = a.State[2]
		}
		k.Scale, k.Limit = signed(a.Scale, r.Maximize), a.Limit
		k.L2, k.Shrink = float32(r.WeightDecay), 1
		if decoupled {
			k.L2, k.Shrink = 0, float32(1-float64(a.LR*r.WeightDecay))
		}
		k.Beta1Complement = float32(1 - r.Beta1)
		k.Beta2, k.Beta2Complement = float32(r.Beta2), float32(1-r.Beta2)
		k.InvSqrtCorrection2 = float32(1 / math.Sqrt(1-math.Pow(r.Beta2, float64(a.Step))))
		k.Eps = float32(r.Eps)
		k.StepSize = float32(a.LR / (1 - math.Pow(r.Beta1, float64(a.Step))))
		compute.Launch(a.On, k)
		return nil
	}}
}

func adamW8bit(r optim.AdamW8bit, faults *fault.Fields) Rule {
	faults.That(!r.AMSGrad, "AMSGrad", true, "false with 8-bit moments")
	rule := adam(optim.Adam(r), true, faults)
	inFloat32 := rule.Apply
	rule.StateTypes = chunk.StateTypes{device.Mean8, device.Variance8}
	rule.Apply = func(a Args) error {
		if a.State[0].DType() == device.Float32 {
			return inFloat32(a)
		}
		scale, correction := float64(a.Scale), math.Sqrt(1-math.Pow(r.Beta2, float64(a.Step)))
		k := compute.Adam8{Master: a.Master, Grad: a.Grad, Mean: a.State[0], Variance: a.State[1], Weights: a.Weights}
		k.Limit, k.Shrink = float32(float64(a.Limit)/scale), float32(1-float64(a.LR*r.WeightDecay))
		k.Beta1, k.MeanGain = float32(r.Beta1), signed(float32(scale*(1-r.Beta1)), r.Maximize)
		k.Beta2, k.RootGain = float32(r.Beta2), float32(scale*math.Sqrt(1-r.Beta2))
		k.Eps = max(float32(r.Eps*correction), math.SmallestNonzeroFloat32)
		k.StepSize = float32(a.LR * correction / (1 - math.Pow(r.Beta1, float64(a.Step))))
		k.Dither = cpu.Dither(a.Step)
		compute.Launch(a.On, k)
		return nil
	}
	return rule
}

func sgd(r optim.SGD, faults *fault.Fields) Rule {
	faults.UpTo("Momentum", r.Momentum, math.MaxFloat32)
	faults.UpTo("WeightDecay", r.WeightDecay, math.MaxFloat32)
	faults.That(!r.Nesterov || r.Momentum != 0, "Momentum", r.Momentum, "positive for Nesterov")
	faults.That(math.Abs(r.Dampening) <= math.MaxFloat32, "Dampening", r.Dampening, "a finite float32")
	faults.That(!r.Nesterov || r.Dampening == 0, "Dampening", r.Dampening, "0 for Nesterov")
	rule := Rule{LR: r.LR, MaxLR: math.MaxFloat32, Apply: func(a Args) error {
		k := compute.SGD{Master: a.Master, Grad: a.Grad, Weights: a.Weights}
		if len(a.State) > 0 {
			k.Velocity = a.State[0]
		}
		k.Scale, k.Limit = signed(a.Scale, r.Maximize), a.Limit
		k.L2, k.Momentum, k.Nesterov, k.LR = float32(r.WeightDecay), float32(r.Momentum), r.Nesterov, float32(a.LR)
		k.DampeningComplement = float32(1 - r.Dampening)
		if a.Step == 1 { // The velocity starts at zero, so this makes it the gradient.
			k.DampeningComplement = 1
		}
		compute.Launch(a.On, k)
		return nil
	}}
	if r.Momentum != 0 {
		rule.State = []string{"momentum_buffer"}
	}
	return rule
}

// signed returns the gradient's scale, negated to maximize. The clamp that follows is symmetric, so the sign commutes with it.
func signed(scale float32, maximize bool) float32 {
	if maximize {
		return -scale
	}
	return scale
}
