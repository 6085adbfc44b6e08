package zero

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/engine/update"
	"github.com/zeroshard/zeroshard/internal/fault"
)

// A Kind says how a parameter is divided among ranks, and what changes it.
type Kind int

const (
	// Dense parameters are sharded as the [Stage] says, and a step updates all of one or none of it.
	Dense Kind = iota
	// Sparse parameters, such as embedding tables, are divided by rows at every stage: see [Param.Owned] and
	// [Param.Pick]. A step updates only the rows that were given a gradient. The others, and their optimizer state,
	// keep their bits: no decay and no momentum reaches them. The count of steps is the whole parameter's.
	Sparse
	// Buffer parameters are state that the model changes itself with [Param.SetBuffer], such as running statistics.
	// They are frozen, and whole on every rank. A step that is not skipped leaves all ranks with rank 0's values.
	Buffer
)

var chunkKinds = map[Kind]chunk.Kind{Dense: chunk.Dense, Sparse: chunk.Sparse, Buffer: chunk.Replicated}

// A Spec describes one parameter. List specs in the order that the forward pass uses them, and a tied weight once.
type Spec struct {
	// Name is unique among an engine's parameters.
	Name string
	// Shape may be empty, for a scalar. The first dimension counts rows.
	Shape []int
	// Kind is [Dense] unless it is set.
	Kind Kind
	// Frozen parameters have no gradient, no master and no optimizer state.
	Frozen bool
	// Group names the parameter's rule in Config.Groups. Empty means Config.Rule.
	Group string
	// Precision overrides Config.Precision, unless it is zero. A [Buffer] is float32 unless it is set.
	Precision device.DType
	// Init fills dst with the initial values from the given element on. A rank asks only for pieces of its own
	// shards, so the values must depend on nothing but their position. It must not call an engine of the same
	// group. Nil means zeros, or what is in Storage.
	Init func(dst []float32, offset int) error
	// Storage, unless it is empty, is memory of the caller's that holds a dense parameter's weights, such as another
	// library's tensor. It is on the engine's device, outside the budget, and whole on every rank at every stage.
	// Its type is the parameter's precision.
	//
	// The caller may read it with no lease: Step has updated it when it returns. Between calls the caller may change it
	// too, to the effect of [Param.WriteWeights]. It must be alike on all ranks: New and Step compare a sample of it.
	Storage device.Buffer

	// Source, unless it is zero, has the weights of a frozen dense parameter, and Init is not called. They are read when they
	// are first used, and read again instead of going to the swap file. See also Extra.OmitSources.
	Source Source
	// Encoding, unless it is zero, is the type in which a frozen dense parameter is kept and leased: a floating one, or
	// [device.NF4]. Package ops widens it as it computes. NF4 is made from the Source or Init by [New], and is swapped.
	Encoding device.DType
}

// A Source is where a frozen parameter's weights already lie, such as part of a model's file.
type Source = chunk.Source

// KeptAs returns the type in which an engine of some precision keeps the parameter's weights. Unless Encoding says
// otherwise, that is the type that the model sees, or its Source's if widening that would change no value.
func (s Spec) KeptAs(precision device.DType) device.DType {
	seen := s.seenAs(precision)
	if seen == device.Float32 {
		return cmp.Or(s.Encoding, s.Source.DType, seen)
	}
	return cmp.Or(s.Encoding, seen)
}

func (s Spec) seenAs(precision device.DType) device.DType {
	if s.Kind == Buffer {
		precision = device.Float32
	}
	if s.Storage.Len() > 0 {
		precision = s.Storage.DType()
	}
	return cmp.Or(s.Precision, precision, device.Float32)
}

// addSpecs defaults and checks the specs, and returns their tensors.
func (s *settings) addSpecs(specs []Spec, faults *fault.Fields) (tensors []*engine.Tensor) {
	faults.That(len(specs) > 0, "the number of parameters", 0, "1 or more")
	named, total := map[string]bool{}, 0
	for i, spec := range specs {
		spec.Shape = slices.Clone(spec.Shape)
		external := spec.Storage.Len() > 0
		spec.Frozen, spec.Precision = spec.Frozen || spec.Kind == Buffer, spec.seenAs(s.config.Precision)
		kept, sourced := spec.KeptAs(s.config.Precision), spec.Source.DType != 0 || spec.Source.Data != nil
		s.specs = append(s.specs, spec)

		var own fault.Fields
		own.That(spec.Name != "" && !named[spec.Name], "Name", fmt.Sprintf("%q", spec.Name), "unique and not empty")
		own.That(spec.Precision == s.config.Precision || spec.Precision.IsFloat(), "Precision", spec.Precision, "float32, bfloat16 or float16")
		own.That(spec.Kind >= Dense && spec.Kind <= Buffer, "Kind", spec.Kind, "Dense, Sparse or Buffer")
		own.That(spec.Kind != Sparse || len(spec.Shape) > 0 && rowLen(spec.Shape) > 0, "Shape", spec.Shape, "rows of one or more elements, and at most 2^44, in a sparse parameter")
		rule, ruled := s.stepper.Rules[spec.Group]
		if !ruled && !spec.Frozen {
			own.That(spec.Group == "", "Group", fmt.Sprintf("%q", spec.Group), "a key of Config.Groups")
			own.That(spec.Group != "", "Config.Rule", nil, "set for a parameter in no group")
		}
		n, ok := countElements(spec.Shape)
		total += n
		own.That(ok && total <= engine.MaxElements, "Shape", spec.Shape, "free of negative sizes, with at most 2^44 elements in all parameters")
		if external {
			own.That(spec.Kind == Dense, "Kind", spec.Kind, "Dense, in a parameter with Storage")
			own.That(spec.Storage.Len() == n && spec.Storage.DType() == spec.Precision, "Storage",
				fmt.Sprint(spec.Storage.Len(), " of ", spec.Storage.DType()), fmt.Sprint(n, " of ", spec.Precision))
			own.That(s.device().Holds(spec.Storage), "Storage", fmt.Sprint("on ", spec.Storage.Device()), fmt.Sprint("on ", s.device()))
		}
		if sourced || spec.Encoding != 0 {
			own.That(spec.Frozen && spec.Kind == Dense && !external, "Source or Encoding", "set", "zero, but in a frozen dense parameter with no Storage")
			own.That(!sourced || spec.Source.DType.IsFloat(), "Source.DType", spec.Source.DType, "float32, bfloat16 or float16")
			own.That(spec.Encoding == 0 || kept.IsFloat() || kept == device.NF4, "Encoding", kept, "float32, bfloat16, float16 or nf4")
		}
		faults.Nested(fmt.Sprintf("parameter %d (%q)", i, spec.Name), own.Err())
		named[spec.Name] = true

		t := &engine.Tensor{Index: i, Name: spec.Name, Shape: spec.Shape, Len: n, Row: rowLen(spec.Shape), Group: spec.Group, Seen: spec.Precision, Storage: spec.Storage}
		if !spec.Frozen {
			if t.StateName = rule.State; s.stepper.Averages(chunkKinds[spec.Kind]) {
				t.StateName = append(slices.Clip(rule.State), update.AverageState)
			}
		}
		t.Class = chunk.Class{Kind: chunkKinds[spec.Kind], Precision: kept, Frozen: spec.Frozen, External: external, States: len(t.StateName)}
		if sourced {
			t.Source, t.Sourced = &spec.Source, kept.IsFloat()
		}
		if !spec.Frozen && spec.Kind == Dense {
			t.StateTypes = rule.StateTypes
		}
		tensors = append(tensors, t)
	}
	return tensors
}

// rowLen returns the number of elements in a row, or 0 if there are too many, as a shape with no rows may claim.
func rowLen(shape []int) int {
	n, _ := countElements(shape[min(1, len(shape)):])
	return n
}

func countElements(shape []int) (n int, ok bool) {
	n = 1
	for _, d := range shape {
		if d < 0 || d > 0 && n > engine.MaxElements/d {
			return 0, false
		}
		n *= d
	}
	return n, true
}
