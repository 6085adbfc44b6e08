package ops

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// A splitSoftmax is what the ranks of a [Tensor.MarginCrossEntropy] settle before any tensor moves. The joined batch
// is all their samples, in rank order.
type splitSoftmax struct {
	*party
	margin Margin

	counts []int     // of each rank's samples
	labels []int32   // of the joined batch
	places []int32   // of those labels among this rank's classes, or -1
	tiles  []*Tensor // at least one
}

// joinBatches learns the joined batch's labels, and reports whether all ranks' embeddings and settings are sound and alike.
func (s *splitSoftmax) joinBatches(x *Tensor, labels []int32) bool {
	var mine wire.Writer
	switch t := s.tape; {
	case !t.requireFloats(s.name, x):
	case len(x.shape) != 2 || x.shape[0] != len(labels) || x.shape[1] == 0:
		t.failf(s.name, "embeddings %v and labels [%d] are not [samples width] and [samples], with a width above 0", x.shape, len(labels))
	case s.margin.check() != nil:
		t.failf(s.name, "%w", s.margin.check())
	default:
		mine.Text(fmt.Sprintf("width %d and margin %+v", x.shape[1], s.margin))
		mine.Bool(x.node != nil)
		mine.Int(len(labels))
		for _, label := range labels {
			mine.Int(int(label))
		}
	}
	return s.confer("the labels", mine, func(statements []wire.Reader) error {
		terms, learning := make([]string, len(statements)), make([]bool, len(statements))
		for rank, r := range statements {
			if terms[rank], learning[rank] = r.Text(), r.Bool(); terms[rank] != terms[0] {
				return fmt.Errorf("rank 0 has %s, but rank %d has %s", terms[0], rank, terms[rank])
			}
			s.counts = append(s.counts, r.Int())
			for range s.counts[rank] {
				s.labels = append(s.labels, int32(r.Int()))
			}
		}
		return allOrNone(learning, "embeddings", "compute them in the same way on every rank, even from an empty batch")
	})
}

// shareClasses takes this rank's centres, and reports whether all ranks' are sound and hold each label once.
func (s *splitSoftmax) shareClasses(x *Tensor, centres Centres) bool {
	var mine wire.Writer
	if err := s.takeCentres(centres, x.shape[1]); err != nil {
		s.tape.failf(s.name, "%w", err)
	} else {
		mine.Bool(x.node != nil || slices.ContainsFunc(s.tiles, func(tile *Tensor) bool { return tile.node != nil }))
		for _, place := range s.places {
			mine.Bool(place >= 0)
		}
	}
	return s.confer("the classes", mine, func(statements []wire.Reader) error {
		learning, holders := make([]bool, len(statements)), make([]int, len(s.labels))
		for rank, r := range statements {
			learning[rank] = r.Bool()
			for i := range holders {
				holders[i] += r.Int()
			}
		}
		return cmp.Or(s.heldOnce(holders), allOrNone(learning, "centres", "a rank with no classes must give a weight of no rows"))
	})
}

func (s *splitSoftmax) takeCentres(centres Centres, width int) error {
	t := s.tape
	if centres == nil {
		return errors.New("the Centres function is nil")
	}
	classes, tiles := centres(slices.Clone(s.labels))
	if len(tiles) == 0 {
		tiles = []*Tensor{t.Full(device.Float32, 0, 0, width)}
	}
	if !t.requireFloats(s.name, tiles...) {
		return t.err
	}
	rows := 0
	for i, tile := range tiles {
		if len(tile.shape) != 2 || tile.shape[1] != width {
			return fmt.Errorf("tile %d of the centres is %v, not [rows %d] as the embeddings ask", i, tile.shape, width)
		}
		rows += tile.shape[0]
	}
	if rows != len(classes) {
		return fmt.Errorf("there are %d centres for %d classes", rows, len(classes))
	}
	for i := 1; i < len(classes); i++ {
		if classes[i] <= classes[i-1] {
			return fmt.Errorf("class %d follows class %d, but they must ascend", classes[i], classes[i-1])
		}
	}
	s.tiles = tiles
	for _, label := range s.labels {
		place, found := slices.BinarySearch(classes, int(label))
		if !found {
			place = -1
		}
		s.places = append(s.places, int32(place))
	}
	return nil
}

// heldOnce checks the numbers of ranks that gave each sample's class.
func (s *splitSoftmax) heldOnce(holders []int) error {
	first := 0
	for rank, count := range s.counts {
		for i, n := range holders[first:][:count] {
			if n != 1 {
				return fmt.Errorf("sample %d of rank %d has label %d, whose centre is on %d ranks and must be on one", i, rank, s.labels[first+i], n)
			}
		}
		first += count
	}
	return nil
}

// allOrNone refuses ranks that backward would take different ways, so that some would wait for the others in vain.
func allOrNone(learning []bool, what, remedy string) error {
	if with, without := slices.Index(learning, true), slices.Index(learning, false); with >= 0 && without >= 0 {
		return fmt.Errorf("a gradient can flow to the %s of rank %d, but not of rank %d: %s", what, with, without, remedy)
	}
	return nil
}
