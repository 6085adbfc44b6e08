package zero

import (
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/internal/engine/update"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/optim"
)

// SetLR replaces the rate of a group's rule; the empty name is Config.Rule. The schedule still scales it.
// Ranks must have the same rates by the next Step.
func (e *Engine) SetLR(group string, lr float64) error {
	e.group.Lock()
	defer e.group.Unlock()
	faults := e.settings.checkGroup(group)
	if len(faults) > 0 {
		return faults.Err()
	}
	if faults.UpTo("the learning rate", lr, e.settings.rules[group].MaxLR); len(faults) == 0 {
		e.settings.rates[group] = lr
	}
	return faults.Err()
}

// SetRule replaces a group's rule, its rate included, with one that keeps the same kinds of state; the empty name is
// Config.Rule. Ranks must have the same rules by the next Step. A checkpoint does not hold them.
func (e *Engine) SetRule(group string, rule optim.Rule) error {
	compiled, err := update.Compile(rule)
	if err != nil {
		return err
	}
	e.group.Lock()
	defer e.group.Unlock()
	if faults := e.settings.checkGroup(group); len(faults) > 0 {
		return faults.Err()
	}
	current := e.settings.rules[group]
	if !slices.Equal(compiled.State, current.State) {
		return fmt.Errorf("the new rule keeps the state %q, but that of group %q keeps %q", compiled.State, group, current.State)
	}
	*current = compiled
	delete(e.settings.rates, group)
	return nil
}

// SetClip replaces Config.Clip. Ranks must have the same one by the next Step.
func (e *Engine) SetClip(rule clip.Rule) error {
	if err := rule.Validate(); err != nil {
		return err
	}
	e.group.Lock()
	defer e.group.Unlock()
	e.settings.Clip = rule
	return nil
}

func (s *settings) checkGroup(group string) (faults fault.Fields) {
	if s.rules[group] == nil {
		faults.That(false, "the group", fmt.Sprintf("%q", group), fmt.Sprintf("one of %q", s.groups()))
	}
	return faults
}

// checkRates returns an error if the schedule's factor takes a rate beyond what its rule can apply.
func (s *settings) checkRates(factor float64) error {
	var faults fault.Fields
	for _, group := range s.groups() {
		faults.UpTo(fmt.Sprintf("the scheduled rate of group %q", group), s.rate(group)*factor, s.rules[group].MaxLR)
	}
	return faults.Err()
}

// terms describes what a caller can change without communicating, for ranks to compare, given the schedule's factor.
func (e *Engine) terms(factor float64) string {
	if e.ranks == 1 {
		return ""
	}
	var rates []float64
	s, rules := e.settings, crc32.NewIEEE()
	for _, group := range s.groups() {
		rates = append(rates, s.rate(group)*factor)
		fmt.Fprintln(rules, s.rules[group].Description)
	}
	return fmt.Sprintf("learning rates %v\nclipping %v\nrules of checksum %08x\nthe loss scale %+v\nweights of checksum %08x",
		rates, s.Clip, rules.Sum32(), s.scaler.State(), storageChecksum(s.specs))
}
