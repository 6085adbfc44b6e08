package zero

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/update"
)

// A tensor is a parameter as the engine keeps it.
type tensor struct {
	Spec
	index     int
	len, row  int          // elements in all, and in a row
	rule      *update.Rule // nil if frozen
	fragments []*fragment
	updates   int // so far; a step in which it had no gradient is not one
	version   atomic.Int64
}

// A fragment is the part of a tensor that lies in one chunk.
type fragment struct {
	chunk.Fragment
	store  *store
	index  int // among the store's fragments
	tensor *tensor
}

// offset returns the position in the tensor of an element of the chunk.
func (f *fragment) offset(element int) int { return element - f.Lo + f.Start }

// A class is what the tensors of one chunk have in common.
type class struct {
	kind      Kind
	precision device.DType
	frozen    bool
	states    int
}

// A layout places an engine's tensors in chunks, and says what one rank holds of each. The chunks depend on the
// settings and the number of ranks, and never on a budget, so all ranks have the same ones.
type layout struct {
	settings *settings
	ranks    int
	stores   []*store
	tensors  []*tensor
	classes  []class
}

// maxChunks bounds the bookkeeping, which lies outside the budget. At the default size they hold 8 trillion elements.
const maxChunks = 1 << 20

func newLayout(cfg Config, specs []Spec, rank, ranks int) (*layout, error) {
	s, err := settle(cfg, specs)
	if err != nil {
		return nil, fmt.Errorf("invalid settings: %w", err)
	}
	l := &layout{settings: s, ranks: ranks}
	var packing []chunk.Tensor
	total, largest := 0, 0
	for i, spec := range s.specs {
		t := &tensor{Spec: spec, index: i}
		t.len, _ = countElements(spec.Shape)
		t.row, _ = countElements(spec.Shape[min(1, len(spec.Shape)):])
		c := class{kind: spec.Kind, precision: spec.Precision, frozen: spec.Frozen}
		if !spec.Frozen {
			t.rule = s.rules[spec.Group]
			c.states = t.rule.States
		}
		if !slices.Contains(l.classes, c) {
			l.classes = append(l.classes, c)
		}
		l.tensors = append(l.tensors, t)
		packing = append(packing, chunk.Tensor{Len: t.len, Row: t.row, Class: slices.Index(l.classes, c)})
		total, largest = total+t.len, max(largest, t.len)
	}
	limit := int(min(s.ChunkBytes/4, maxElements))
	if s.ChunkBytes == 0 {
		// Large enough to keep tensors whole and transfers efficient; small enough to leave most state offloadable.
		limit = min(max(total/16, 2*largest, 64<<10), 8<<20)
	}
	if total/max(limit, ranks*chunk.Align) > maxChunks {
		return nil, fmt.Errorf("%d elements would take more than %d chunks: raise ChunkBytes", total, maxChunks)
	}
	for _, c := range chunk.Search(packing, ranks, limit) {
		l.stores = append(l.stores, l.newStore(c, rank))
	}
	return l, nil
}
