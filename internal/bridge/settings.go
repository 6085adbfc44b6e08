package bridge

import (
	"fmt"
	"math"
	"strconv"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/internal/engine/update"
	"github.com/zeroshard/zeroshard/optim"
)

// settings are what may change from step to step.
type settings struct {
	Rules   []rule // by parameter group
	MaxNorm number // infinite for no clipping
}

// A rule is a parameter group's hyperparameters.
type rule struct {
	Kind                                                    string
	LR, Beta1, Beta2, Eps, WeightDecay, Momentum, Dampening number
	Nesterov, AMSGrad, Maximize                             bool
}

// optim returns nil, which the engine refuses, for a kind that it does not know.
func (r rule) optim() optim.Rule {
	adam := optim.Adam{
		LR: float64(r.LR), Beta1: float64(r.Beta1), Beta2: float64(r.Beta2), Eps: float64(r.Eps), WeightDecay: float64(r.WeightDecay),
		AMSGrad: r.AMSGrad, Maximize: r.Maximize,
	}
	sgd := optim.SGD{
		LR: adam.LR, Momentum: float64(r.Momentum), Dampening: float64(r.Dampening), WeightDecay: adam.WeightDecay,
		Nesterov: r.Nesterov, Maximize: r.Maximize,
	}
	return map[string]optim.Rule{"adam": adam, "adamw": optim.AdamW(adam), "adamw8bit": optim.AdamW8bit(adam), "sgd": sgd}[r.Kind]
}

func groupName(index int) string { return strconv.Itoa(index) }

func (s settings) groups() map[string]optim.Rule {
	groups := map[string]optim.Rule{}
	for i, r := range s.Rules {
		groups[groupName(i)] = r.optim()
	}
	return groups
}

func (s settings) clip() clip.Rule {
	if math.IsInf(float64(s.MaxNorm), 1) {
		return clip.Rule{}
	}
	return clip.ByNorm(float64(s.MaxNorm))
}

// checkSettings refuses bad settings, and otherwise names the kinds of state that each group keeps.
func (*Server) checkSettings(s settings) ([][]string, error) {
	states := make([][]string, len(s.Rules))
	for i, r := range s.Rules {
		compiled, err := update.Compile(r.optim())
		if err != nil {
			return nil, argumentError{fmt.Errorf("parameter group %d: %w", i, err)}
		}
		states[i] = append([]string{}, compiled.State...)
	}
	if err := s.clip().Validate(); err != nil {
		return nil, argumentError{fmt.Errorf("max_grad_norm: %w", err)}
	}
	return states, nil
}
