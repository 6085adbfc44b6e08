package ops

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// A Margin turns the angle θ between an embedding and a class's centre into a logit. That is Scale·cos θ, except for
// the sample's own class, which has to win by a margin:
//
//	Scale·(cos(θ + Angle) - Cosine)           while θ + Angle < π
//	Scale·(cos θ - Angle·sin Angle - Cosine)  beyond, where the first would rise again
//
// ArcFace is Margin{Angle: 0.5}, and CosFace is Margin{Cosine: 0.35} or 0.4.
type Margin struct {
	// Scale is positive. Zero means 64.
	Scale float32
	// Angle is in radians, from 0 to π/2.
	Angle float32
	// Cosine is from 0 to 2.
	Cosine float32
}

func (m Margin) withDefaults() Margin {
	m.Scale = cmp.Or(m.Scale, 64)
	return m
}

func (m Margin) check() error {
	switch {
	case !(m.Scale > 0 && m.Scale <= math.MaxFloat32):
		return fmt.Errorf("the margin's Scale is %v, but must be positive and finite", m.Scale)
	case !(m.Angle >= 0 && m.Angle <= math.Pi/2):
		return fmt.Errorf("the margin's Angle is %v, but must be from 0 to π/2, in radians", m.Angle)
	case !(m.Cosine >= 0 && m.Cosine <= 2):
		return fmt.Errorf("the margin's Cosine is %v, but must be from 0 to 2", m.Cosine)
	}
	return nil
}

// marginLogits takes x as the cosines [samples, classes] of the classes from first on.
func (x *Tensor) marginLogits(name string, labels *Tensor, first int, m Margin) *Tensor {
	return x.tape.Apply(Op{
		Name: name, Inputs: []*Tensor{x, labels}, Shape: x.shape, DType: x.dtype, StateLen: labels.Len(),
		Forward: launch(func(c Call) compute.MarginLogits {
			return compute.MarginLogits{Logits: c.Out, Slopes: c.State, Cosines: c.In[0], Labels: c.In[1], First: first, Margin: compute.Margin(m)}
		}),
		Rules: []Rule{{For: []int{0}, Reads: []int{1, State}, Run: launch(func(c Call) compute.MarginLogitsGrad {
			return compute.MarginLogitsGrad{DCosines: c.DIn[0], DLogits: c.DOut, Slopes: c.State, Labels: c.In[1], First: first, Scale: m.Scale}
		})}},
	})
}

// unitRows returns the rows of x [rows, width] over their lengths, in float32. Its rule reads the result and not x,
// so a weight is leased only once.
func (x *Tensor) unitRows(name string) *Tensor {
	return x.tape.Apply(Op{
		Name: name, Inputs: []*Tensor{x}, Shape: x.shape, DType: device.Float32, StateLen: x.shape[0],
		Forward: launch(func(c Call) compute.UnitRows { return compute.UnitRows{Dst: c.Out, Factors: c.State, Src: c.In[0]} }),
		Rules: []Rule{{For: []int{0}, Reads: []int{Out, State}, Run: launch(func(c Call) compute.UnitRowsGrad {
			return compute.UnitRowsGrad{DSrc: c.DIn[0], DDst: c.DOut, Dst: c.Out, Factors: c.State}
		})}},
	})
}

// Centres gives one rank's share of a softmax, once it has seen the labels of all ranks' samples. It returns some classes
// in ascending order, and their centres in that order, as tiles [rows, width]. No two ranks may give the same class, and
// some rank must give each of the labels.
//
// A rank with no classes needs no tiles, unless only the centres get gradients. It then gives a weight of no rows,
// so that backward has a reason to come its way.
type Centres func(labels []int32) (classes []int, tiles []*Tensor)

// MarginCrossEntropy takes x as this rank's embeddings [samples, width], and returns their losses under a margin softmax
// whose classes are split among the group's ranks. All arithmetic and the result are float32. An embedding or a centre
// shorter than 1e-12 is taken as it is, and not scaled to length 1.
//
// It is collective, and so is every backward through it, in which all ranks must ask for the same kinds of gradient.
// Ranks may have different numbers of samples, or none. An error on any rank's tape is an error on all.
//
// Embeddings travel and centres do not. Backward gives the gradient of the sum of what the ranks start it from: each
// rank's samples reach every rank's centres. Only one tile is in use at a time, and a weight is leased once, since its
// rows are saved at length 1, with their logits. [Tape.Recompute] leases it again instead.
func (x *Tensor) MarginCrossEntropy(group comm.Group, labels []int32, centres Centres, margin Margin) *Tensor {
	const name = "margin cross-entropy"
	t := x.tape
	p := t.party(name, group)
	if p.Member == nil {
		return t.failf(name, "the group is not set: take one from comm.Run or comm.Single")
	}
	s := &splitSoftmax{party: p, margin: margin.withDefaults()}
	if !s.joinBatches(x, labels) || !s.shareClasses(x, centres) {
		return t.failed()
	}
	own := slices.Repeat([]int{len(labels)}, p.Size())
	joined := s.gather(x, own)
	digest := s.digestTiles(joined)
	joined.Free()
	digests := p.deal("the softmax", digest, compute.DigestLen, s.counts, own)
	digest.Free()
	defer digests.Free()
	byRank := func(b device.Buffer) []device.Buffer { return runsOf(b, own, compute.DigestLen) }
	return t.Apply(Op{
		Name: name, Inputs: []*Tensor{digests}, Shape: []int{len(labels)}, DType: device.Float32,
		Forward: launch(func(c Call) compute.CrossEntropy { return compute.CrossEntropy{Loss: c.Out, Digests: byRank(c.In[0])} }),
		Rules: []Rule{{For: []int{0}, Reads: []int{0}, Run: launch(func(c Call) compute.CrossEntropyGrad {
			return compute.CrossEntropyGrad{DDigests: byRank(c.DIn[0]), Digests: byRank(c.In[0]), DLoss: c.DOut}
		})}},
	})
}

// gather returns the embeddings of the joined batch, at length 1. It deals each rank a copy of x, so the gradients that
// come back are summed in rank order.
func (s *splitSoftmax) gather(x *Tensor, own []int) *Tensor {
	rows := make([]int32, x.shape[0])
	for i := range rows {
		rows[i] = int32(i)
	}
	unit := x.unitRows(s.name)
	defer unit.Free()
	copies := unit.TakeRows(slices.Repeat(rows, s.Size()))
	defer copies.Free()
	return s.deal("the embeddings", copies, x.shape[1], own, s.counts)
}

// digestTiles returns one digest for each sample of the joined batch, of its logits for all this rank's classes.
func (s *splitSoftmax) digestTiles(joined *Tensor) *Tensor {
	t, first := s.tape, 0
	targets := t.Tensor(device.Ints(s.places), len(s.places))
	defer targets.Free()
	digests := make([]*Tensor, len(s.tiles))
	for i, tile := range s.tiles {
		unit := tile.unitRows(s.name)
		cosines := joined.Linear(unit, nil)
		unit.Free()
		logits := cosines.marginLogits(s.name, targets, first, s.margin)
		cosines.Free()
		digests[i] = logits.digest(s.name, targets, first)
		defer digests[i].Free()
		logits.Free()
		first += tile.shape[0]
	}
	return t.Apply(Op{
		Name: s.name, Inputs: digests, Shape: []int{len(s.places), compute.DigestLen}, DType: device.Float32,
		Forward: launch(func(c Call) compute.MergeDigests { return compute.MergeDigests{Merged: c.Out, Digests: c.In} }),
		Rules: []Rule{{For: positionsOf(digests), Reads: positionsOf(digests), Run: launch(func(c Call) compute.MergeDigestsGrad {
			return compute.MergeDigestsGrad{DDigests: c.DIn, Digests: c.In, DMerged: c.DOut}
		})}},
	})
}
