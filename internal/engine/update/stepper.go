// Package update turns the total of a gradient into an update of each chunk.
//
// A built-in rule is a struct in package optim, a case of [Compile], and a kernel in package compute. A user's own rule
// is an optim.Custom, and needs none of those.
package update

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/engine/gather"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/optim"
)

// A Stepper owns the hyperparameters and the counts of steps, and queues the updates.
type Stepper struct {
	Rules     map[string]Rule    // by group; "" is that of the parameters in none
	Rates     map[string]float64 // of the groups whose rule's rate has been replaced
	Clip      clip.Rule
	LossScale clip.LossScale
	Scaler    *clip.Scaler
	Average   float64 // the decay of the weights' moving average; 0 for none
	Steps     int     // that were not skipped
	Skips     int     // in a row
}

// Groups returns the names of the parameter groups, in the order that every rank uses.
func (s *Stepper) Groups() []string { return slices.Sorted(maps.Keys(s.Rules)) }

// Rate returns a group's learning rate, before the schedule; 0 if it has no rule.
func (s *Stepper) Rate(group string) float64 {
	if rate, set := s.Rates[group]; set {
		return rate
	}
	return s.Rules[group].LR
}

func (s *Stepper) checkGroup(group string) error {
	var faults fault.Fields
	_, ok := s.Rules[group]
	faults.That(ok, "the group", fmt.Sprintf("%q", group), fmt.Sprintf("one of %q", s.Groups()))
	return faults.Err()
}

// SetRate replaces the rate of a group's rule.
func (s *Stepper) SetRate(group string, lr float64) error {
	var faults fault.Fields
	faults.UpTo("the learning rate", lr, s.Rules[group].MaxLR)
	err := cmp.Or(s.checkGroup(group), faults.Err())
	if err == nil {
		s.Rates[group] = lr
	}
	return err
}

// SetRule replaces a group's rule, its rate included, with one that keeps the same kinds of state.
func (s *Stepper) SetRule(group string, rule optim.Rule) error {
	compiled, err := Compile(rule)
	if err := cmp.Or(err, s.checkGroup(group)); err != nil {
		return err
	}
	if current := s.Rules[group]; !slices.Equal(compiled.State, current.State) {
		return fmt.Errorf("the new rule keeps the state %q, but that of group %q keeps %q", compiled.State, group, current.State)
	} else if compiled.StateTypes != current.StateTypes {
		return fmt.Errorf("the new rule keeps its state in %v, but that of group %q in %v", compiled.StateTypes.Of(0), group, current.StateTypes.Of(0))
	}
	s.Rules[group] = compiled
	delete(s.Rates, group)
	return nil
}

// CheckRates returns an error if the schedule's factor takes a rate beyond what its rule can apply.
func (s *Stepper) CheckRates(schedule float64) error {
	var faults fault.Fields
	for _, group := range s.Groups() {
		faults.UpTo(fmt.Sprintf("the scheduled rate of group %q", group), s.Rate(group)*schedule, s.Rules[group].MaxLR)
	}
	return faults.Err()
}

// Describe returns a line for each setting that a caller can change without communicating, for ranks to compare.
func (s *Stepper) Describe(schedule float64) string {
	var rates []float64
	rules := crc32.NewIEEE()
	for _, group := range s.Groups() {
		rates = append(rates, s.Rate(group)*schedule)
		fmt.Fprintln(rules, s.Rules[group].Description)
	}
	return fmt.Sprintf("learning rates %v\nclipping %v\nrules of checksum %08x\nthe loss scale %+v", rates, s.Clip, rules.Sum32(), s.Scaler.State())
}

// Count records a step that is taken or skipped, and moves the loss scale.
func (s *Stepper) Count(skipped bool) {
	if s.Scaler.Update(skipped); skipped {
		s.Skips++
	} else {
		s.Steps, s.Skips = s.Steps+1, 0
	}
}

// Queue gives each chunk that has a gradient its update, and returns those chunks. The update multiplies the gradient
// by factor, and the rates by schedule. All ranks must call it together.
func (s *Stepper) Queue(ctx context.Context, peers *engine.Peers, shards *engine.Shards, present engine.TensorSet, factor, schedule float64) (changed []*chunk.Chunk, err error) {
	for _, c := range shards.Chunks {
		if err == nil && c.Changes(present.Has) {
			changed, err = append(changed, c), shards.FinishUpdate(ctx, c)
		}
	}
	if err := peers.FailIfAny(ctx, err); err != nil {
		return nil, err
	}
	for _, c := range changed {
		c.QueueUpdate(func(f *chunk.Fragment) chunk.Update {
			if !present.Has(f.Tensor) {
				return chunk.Update{}
			}
			return s.next(shards.Tensors[f.Tensor], factor, schedule)
		})
	}
	for i, t := range shards.Tensors {
		if present.Has(i) {
			t.Updates, t.HasState = t.Updates+1, true
			t.Edited = t.Edited && t.Kind == chunk.Sparse // whose other rows the update does not reach
			t.Version.Add(1)
		}
	}
	return changed, nil
}

// next returns a tensor's next update, which has the settings of this step however late it runs.
func (s *Stepper) next(t *engine.Tensor, factor, schedule float64) chunk.Update {
	rule, lr, scale, limit, step := s.Rules[t.Group].Apply, s.Rate(t.Group)*schedule, float32(factor), float32(s.Clip.Limit()), t.Updates+1
	if s.Averages(t.Kind) {
		rule = averaged(rule, s.Average)
	}
	var like any
	if !s.Rules[t.Group].SeesParam {
		like = [2]any{t.Group, step}
	}
	return chunk.Update{Follow: t.MasterMayLag(), Like: like, Apply: func(o chunk.Operands) error {
		return rule(Args{Operands: o, Scale: scale, Limit: limit, LR: lr, Step: step, Param: t.Name})
	}}
}

// Start runs those of the queued updates that gain nothing from waiting. All ranks must call it together.
//
// When chunks are offloaded, an update waits until its chunk is next used. The weights are then moved once for both,
// and the disk, or the host beside an accelerator, works while the next forward pass does.
func Start(ctx context.Context, peers *engine.Peers, shards *engine.Shards, weights *gather.Gatherer, changed []*chunk.Chunk) (err error) {
	for _, c := range changed {
		weights.Reshard(c)
	}
	if err := weights.BroadcastBuffers(ctx); err != nil {
		return err
	}
	for _, c := range changed {
		// The other ranks, or the caller, hold a copy of this shard, and could not ask for the new one later.
		if c.Weights.Span != c.Shard || c.External {
			if err := weights.Publish(ctx, c, c.Whole, shards.FinishUpdate(ctx, c)); err != nil {
				return err
			}
		}
	}
	if stats := shards.Pool.Stats(); stats.Disk.Held == 0 && stats.Device.Out == 0 {
		err = shards.FinishUpdates(ctx)
	}
	shards.ExpectUpdates(0)
	return peers.FailIfAny(ctx, err)
}
