package inspect

import (
	"cmp"
	"maps"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
)

// A Count is of some tensors and their elements.
type Count struct{ Tensors, Values int64 }

func (c Count) with(p checkpoint.Param) Count { return Count{c.Tensors + 1, c.Values + int64(p.Len())} }

// A Class is the parameters that are alike in how they are stored.
type Class struct {
	Kind  string // as KindOf gives it
	DType device.DType
	Count
}

// KindOf returns "dense", "sparse", either after "frozen ", or "buffer".
func KindOf(p checkpoint.Param) string {
	if p.Frozen && p.Kind != buffer {
		return "frozen " + p.Kind
	}
	return p.Kind
}

const buffer = "buffer"

// Classes counts the parameters by kind and type, the most values first.
func (c *Checkpoint) Classes() (classes []Class) {
	for _, p := range c.Params {
		kind := KindOf(p)
		i := slices.IndexFunc(classes, func(class Class) bool { return class.Kind == kind && class.DType == p.DType })
		if i < 0 {
			i, classes = len(classes), append(classes, Class{Kind: kind, DType: p.DType})
		}
		classes[i].Count = classes[i].with(p)
	}
	slices.SortStableFunc(classes, func(a, b Class) int { return cmp.Compare(b.Values, a.Values) })
	return classes
}

// A State is one kind of optimizer state, such as exp_avg.
type State struct {
	Name string
	Count
}

// States counts the optimizer's state, in order of name.
func (c *Checkpoint) States() (states []State) {
	counts := map[string]Count{}
	for _, p := range c.Params {
		for _, name := range p.State {
			counts[name] = counts[name].with(p)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		states = append(states, State{name, counts[name]})
	}
	return states
}
