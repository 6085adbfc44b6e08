package zero

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/update"
)

// A tensor is a parameter as the engine keeps it.
type tensor struct {
	Spec
	index     int
	len, row  int          // elements in all, and in a row
	rule      *update.Rule // nil if frozen
	table                  // of a sparse tensor
	fragments []*fragment  // of a sparse tensor, this rank's alone
	updates   int          // so far; a step in which it had no gradient is not one
	stateful  bool         // its optimizer state has values
	edited    bool         // WriteWeights has changed weights that no update has seen since
	version   atomic.Int64
}

// dtype returns the type of one of a tensor's planes.
func (t *tensor) dtype(which planeName) device.DType {
	if which == weightsPlane || t.Frozen {
		return t.Precision
	}
	return device.Float32
}

func (t *tensor) class() class {
	c := class{kind: t.Kind, precision: t.Precision, frozen: t.Frozen, lent: t.lent()}
	if !t.Frozen {
		c.states = len(t.rule.State)
	}
	return c
}

// A fragment is the part of a tensor that lies in one chunk.
type fragment struct {
	chunk.Fragment
	store   *store
	index   int // among the store's fragments
	tensor  *tensor
	started bool // its optimizer state has values
}

// offset returns the position in the tensor of an element of the chunk.
func (f *fragment) offset(element int) int { return element - f.Lo + f.Start }

// A class is what the tensors of one chunk have in common.
type class struct {
	kind      Kind
	precision device.DType
	frozen    bool
	lent      bool // the weights lie in the caller's Storage
	states    int
}

// A layout places an engine's tensors in chunks, and says what one rank holds of each. The chunks depend on the
// settings and the number of ranks, and never on a budget, so all ranks have the same ones. After those come the chunks
// of this rank's own rows of sparse tensors.
type layout struct {
	settings *settings
	ranks    int
	stores   []*store
	tensors  []*tensor
	classes  []class
}

// maxChunks bounds the bookkeeping, which lies outside the budget. At the default size they hold 8 trillion elements.
const maxChunks = 1 << 20

// worthMoving is a number of elements beside which the fixed cost of a transfer is small.
const worthMoving = 64 << 10

func newLayout(cfg Config, specs []Spec, rank, ranks int) (*layout, error) {
	s, err := settle(cfg, specs)
	if err != nil {
		return nil, fmt.Errorf("invalid settings: %w", err)
	}
	l := &layout{settings: s, ranks: ranks}
	for i, spec := range s.specs {
		t := &tensor{Spec: spec, index: i, row: rowLen(spec.Shape)}
		t.len, _ = countElements(spec.Shape)
		if !spec.Frozen {
			t.rule = s.rules[spec.Group]
		}
		if !slices.Contains(l.classes, t.class()) {
			l.classes = append(l.classes, t.class())
		}
		l.tensors = append(l.tensors, t)
	}
	limit, err := l.chunkLimit()
	if err != nil {
		return nil, err
	}
	var own chunk.Layout
	packing := make([]chunk.Tensor, len(l.tensors))
	for i, t := range l.tensors {
		if class := slices.Index(l.classes, t.class()); t.Kind == Sparse {
			t.table = newTable(t.Shape[0], t.row, ranks, max(limit, chunk.Align))
			own = append(own, t.chunks(rank, class)...)
		} else {
			packing[i] = chunk.Tensor{Len: t.len, Row: t.row, Class: class}
		}
	}
	for _, c := range append(chunk.Search(packing, ranks, limit), own...) {
		l.stores = append(l.stores, l.newStore(c, rank))
	}
	return l, nil
}

// chunkLimit returns the most elements that a chunk may have.
func (l *layout) chunkLimit() (int, error) {
	total, largest := 0, 0
	for _, t := range l.tensors {
		if total += t.len; t.Kind != Sparse {
			largest = max(largest, t.len)
		}
	}
	limit := int(min(l.settings.ChunkBytes/4, maxElements))
	if l.settings.ChunkBytes == 0 {
		// Large enough to keep dense tensors whole and transfers efficient; small enough to leave most state offloadable.
		limit = min(max(total/16, 2*largest, worthMoving), 8<<20)
	}
	if total/max(limit, l.ranks*chunk.Align) > maxChunks {
		return 0, fmt.Errorf("%d elements would take more than %d chunks: raise ChunkBytes", total, maxChunks)
	}
	return limit, nil
}
