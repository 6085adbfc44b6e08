package zero

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/lossscale"
)

var kindNames = [...]string{Dense: "dense", Sparse: "sparse", Buffer: "buffer"}

// manifest describes all that the engine knows, but for the values in its planes, and then the caller's tensors.
func (e *Engine) manifest(outside []Tensor) checkpoint.Manifest {
	m := checkpoint.Manifest{Steps: e.steps, Skips: e.skips, Rates: e.settings.rates}
	if e.settings.LossScale.GrowthInterval > 0 {
		m.LossScale = new(checkpoint.LossScale(e.settings.scaler.State()))
	}
	for _, t := range e.tensors {
		p := checkpoint.Param{
			Name: t.Name, Shape: t.Shape, Kind: kindNames[t.Kind], Frozen: t.Frozen, DType: t.dtype(masterPlane), Updates: t.updates,
		}
		if t.stateful {
			p.State = t.rule.State
		}
		m.Params = append(m.Params, p)
	}
	for _, t := range outside {
		m.Params = append(m.Params, checkpoint.Param{Name: t.Name, Shape: t.Shape, Kind: kindNames[Dense], Frozen: true, DType: cmp.Or(t.Values.DType(), device.Float32)})
	}
	return m
}

// A match is how a checkpoint fits an engine.
type match struct {
	LoadOptions
	places          []place // by tensor, and then by each of the caller's
	missing, unused []string
	scaler          *lossscale.Scaler
}

// whole reports whether loading leaves nothing of what the engine held.
func (m *match) whole() bool {
	return !m.WeightsOnly && !slices.Contains(m.places[:len(m.places)-len(m.Tensors)], place{})
}

// match finds each tensor in a manifest, or says why that cannot be loaded. It changes nothing.
func (e *Engine) match(saved checkpoint.Manifest, options LoadOptions) (*match, error) {
	wanted := slices.Clone(e.tensors)
	for _, t := range options.Tensors {
		wanted = append(wanted, &tensor{Spec: Spec{Name: t.Name, Shape: t.Shape, Frozen: true}, index: len(wanted)})
	}
	byName := map[string]*tensor{}
	for _, t := range wanted {
		byName[t.Name] = t
	}
	m := &match{LoadOptions: options, places: make([]place, len(wanted))}
	for i, p := range saved.Params {
		t, planes := byName[p.Name], 1
		if t == nil {
			m.unused = append(m.unused, p.Name)
			continue
		}
		if !slices.Equal(p.Shape, t.Shape) {
			return nil, fmt.Errorf("its %q has shape %v, and the model's has %v", p.Name, p.Shape, t.Shape)
		}
		if (p.Updates > 0 || len(p.State) > 0) && !t.Frozen && !m.WeightsOnly {
			if planes += len(p.State); !slices.Equal(p.State, t.rule.State) {
				return nil, &fault.Refusal{
					Kind: fault.OtherRule, Cause: fmt.Sprintf("its %q has the optimizer state %q, and the rule keeps %q", p.Name, p.State, t.rule.State),
					Remedy: "use the same kind of rule, or load the weights only",
				}
			}
		}
		m.places[t.index] = place{i, planes}
	}
	for _, t := range wanted {
		if m.places[t.index].planes == 0 {
			m.missing = append(m.missing, t.Name)
		}
	}
	switch {
	case len(m.missing) > 0 && !m.Partial:
		return nil, notPartial("it lacks the model's " + someOf(m.missing))
	case len(m.unused) > 0 && !m.Partial:
		return nil, notPartial("the model lacks its " + someOf(m.unused))
	case len(m.missing) == len(wanted):
		return nil, fmt.Errorf("it has none of the model's parameters, but %s", someOf(m.unused))
	case e.broken != nil && !m.whole():
		return nil, errors.New("the engine has failed, and only a load of all its state can mend it")
	}
	var err error
	if m.scaler, err = lossscale.New(e.settings.LossScale); err == nil && saved.LossScale != nil {
		err = m.scaler.Restore(clip.ScaleState(*saved.LossScale))
	}
	return m, err
}

func notPartial(cause string) error {
	return &fault.Refusal{Kind: fault.OtherParameters, Cause: cause, Remedy: "ask for a partial load if that is meant"}
}

func someOf(names []string) string {
	if len(names) == 1 {
		return fmt.Sprintf("parameter %q", names[0])
	}
	return fmt.Sprintf("%d parameters, such as %q", len(names), names[:min(len(names), 3)])
}

// adopt takes a manifest's counts and rates.
func (e *Engine) adopt(saved checkpoint.Manifest, m *match) {
	e.steps, e.skips, e.settings.scaler = saved.Steps, saved.Skips, m.scaler
	clear(e.settings.rates)
	for group, rate := range saved.Rates {
		if e.settings.rules[group] != nil {
			e.settings.rates[group] = rate
		}
	}
	for _, t := range e.tensors {
		if place := m.places[t.index]; place.planes > 0 && !t.Frozen {
			t.updates, t.stateful = saved.Params[place.param].Updates, place.planes > 1
			for _, f := range t.fragments {
				f.started = t.stateful
			}
		}
	}
}
