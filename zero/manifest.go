package zero

import (
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/internal/checkpoint"
	"github.com/zeroshard/zeroshard/internal/lossscale"
)

var kindNames = [...]string{Dense: "dense", Sparse: "sparse", Buffer: "buffer"}

// manifest describes all that the engine knows, but for the values in its planes.
func (e *Engine) manifest() checkpoint.Manifest {
	m := checkpoint.Manifest{Steps: e.steps, Skips: e.skips, Rates: e.settings.rates}
	if e.settings.LossScale.GrowthInterval > 0 {
		m.LossScale = new(checkpoint.LossScale(e.settings.scaler.State()))
	}
	for _, t := range e.tensors {
		p := checkpoint.Param{
			Name: t.Name, Shape: t.Shape, Kind: kindNames[t.Kind], Frozen: t.Frozen, DType: t.dtype(masterPlane), Updates: t.updates,
		}
		if t.updates > 0 {
			p.State = t.rule.State
		}
		m.Params = append(m.Params, p)
	}
	return m
}

// A match is how a checkpoint fits an engine.
type match struct {
	LoadOptions
	places          []place // by tensor
	missing, unused []string
	scaler          *lossscale.Scaler
}

// whole reports whether loading leaves nothing of what the engine held.
func (m *match) whole() bool { return !m.WeightsOnly && len(m.missing) == 0 }

// match finds each tensor in a manifest, or says why that cannot be loaded. It changes nothing.
func (e *Engine) match(saved checkpoint.Manifest, options LoadOptions) (*match, error) {
	m := &match{LoadOptions: options, places: make([]place, len(e.tensors))}
	for i, p := range saved.Params {
		param := e.byName[p.Name]
		if param == nil {
			m.unused = append(m.unused, p.Name)
			continue
		}
		t, planes := param.tensor, 1
		if !slices.Equal(p.Shape, t.Shape) {
			return nil, fmt.Errorf("its %q has shape %v, and the model's has %v", p.Name, p.Shape, t.Shape)
		}
		if p.Updates > 0 && !t.Frozen && !m.WeightsOnly {
			if planes += len(p.State); !slices.Equal(p.State, t.rule.State) {
				return nil, fmt.Errorf("its %q has the optimizer state %q, and the rule keeps %q; use the same kind of rule, or load the weights only",
					p.Name, p.State, t.rule.State)
			}
		}
		m.places[t.index] = place{i, planes}
	}
	for _, t := range e.tensors {
		if m.places[t.index].planes == 0 {
			m.missing = append(m.missing, t.Name)
		}
	}
	switch {
	case len(m.missing) > 0 && !m.Partial:
		return nil, fmt.Errorf("it lacks the model's %s; ask for a partial load if that is meant", someOf(m.missing))
	case len(m.unused) > 0 && !m.Partial:
		return nil, fmt.Errorf("the model lacks its %s; ask for a partial load if that is meant", someOf(m.unused))
	case len(m.missing) == len(e.tensors):
		return nil, fmt.Errorf("it has none of the model's parameters, but %s", someOf(m.unused))
	case e.broken != nil && !m.whole():
		return nil, errors.New("the engine has failed, and only a load of all its state can mend it")
	}
	var err error
	if m.scaler, err = lossscale.New(e.settings.LossScale); err == nil && saved.LossScale != nil {
		err = m.scaler.Restore(lossscale.State(*saved.LossScale))
	}
	return m, err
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
			t.updates = saved.Params[place.param].Updates
			for _, f := range t.fragments {
				f.started = t.updates > 0
			}
		}
	}
}
