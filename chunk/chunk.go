package chunk

import (
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
)

// A Kind says how a chunk is divided among ranks.
type Kind int

const (
	// Dense chunks are cut into a shard for each rank.
	Dense Kind = iota
	// Sparse chunks hold rows of one table, and belong to one rank. Only the rows that have a gradient are updated.
	Sparse
	// Replicated chunks are whole on every rank.
	Replicated
)

// A Class is what the tensors of one chunk have in common.
type Class struct {
	Kind       Kind
	Precision  device.DType // in which the weights are kept; only frozen ones may be quantised
	Frozen     bool         // there is no master, optimizer state or gradient
	External   bool         // the weights lie in each fragment's Storage, and not in the pool
	Sourced    bool         // the weights are frozen, and each fragment's Source stands in for the swap file
	States     int          // optimizer values for each weight
	StateTypes StateTypes
}

// StateTypes are those of the first kinds of optimizer state. The rest, and any that is zero here, are float32.
type StateTypes [2]device.DType

// Of returns the type of one kind.
func (t StateTypes) Of(kind int) device.DType {
	if kind < len(t) && t[kind] != 0 {
		return t[kind]
	}
	return device.Float32
}

// Sharding says which rank holds a chunk, among how many, and at which stage of ZeRO: 1, 2 or 3.
type Sharding struct{ Rank, Ranks, Stage int }

// A Chunk is what one rank holds of one chunk. Stages, precisions and rank counts differ only in which part of the
// chunk each plane spans, and in which planes are the same one.
type Chunk struct {
	Class
	ID           int
	Whole, Shard Range
	Fragments    []*Fragment
	Filled       int // elements that are not padding

	Weights   *Plane   // the whole chunk, or at stage 3 the shard
	Master    *Plane   // the shard; the same plane as Weights in float32, and when frozen
	Optimizer []*Plane // the shard

	// The shard's gradient, summed over ranks, is one of these two, unless the chunk is frozen.
	Grad     *DenseGradient
	Rows     *SparseGradient
	gradient gradient
	// Ledger is the norm state of that gradient.
	Ledger *clip.Ledger

	// A backward pass puts a dense gradient in one of these two.
	Local        *DenseGradient // this rank's own sums: of the whole chunk at stage 1, and Grad itself with one rank
	ReduceBuffer *Plane         // at stages 2 and 3; it holds memory only until it is sent

	account *offload.Account
	queued  []queuedUpdate
}

// A gradient is a chunk's gradient as a step sees it, dense or sparse.
type gradient interface {
	planes() []*Plane
	// entry returns what an entry of the chunk's ledger describes, and the plane that holds that.
	entry(i int) (*Fragment, *Plane)
	// measure replaces an entry by the tally of what that plane holds.
	measure(i int, values View)
	// drop forgets one fragment's gradient.
	drop(*Fragment)
	// claim sets a fragment's gradient aside for an update.
	claim(*Fragment) claim
}

// A Fragment is the part of a tensor that lies in one chunk.
type Fragment struct {
	Placement
	Chunk *Chunk
	Index int // among the chunk's fragments
	// Storage is the whole tensor's weights, in an External chunk, and Source in a Sourced one. The chunk's maker sets them.
	Storage device.Buffer
	Source  *Source
	// HasState says that its optimizer state has values. Until then that counts as zeros, and takes no memory.
	HasState bool
}

// Own returns the part of the fragment that is in this rank's shard.
func (f *Fragment) Own() Range { return f.Intersect(f.Chunk.Shard) }

// New lays out a rank's part of a chunk. It takes no memory: see [Chunk.Open].
func New(id int, contents Contents, class Class, sharding Sharding) *Chunk {
	c := &Chunk{Class: class, ID: id, Whole: Range{Hi: contents.Len}, Shard: Range{Hi: contents.Len}, Ledger: clip.NewLedger(0)}
	if c.Kind == Dense {
		c.Shard = contents.Shard(sharding.Rank, sharding.Ranks)
	}
	for i, placement := range contents.Placements {
		c.Fragments = append(c.Fragments, &Fragment{Placement: placement, Chunk: c, Index: i})
		c.Filled += placement.Len()
	}

	c.Weights = &Plane{Span: c.Whole, DType: c.Precision, chunk: c, external: c.External}
	if sharding.Stage == 3 && !c.External {
		c.Weights.Span = c.Shard
	}
	if c.Master = c.Weights; c.Frozen {
		return c
	}
	if c.Precision != device.Float32 {
		c.Master = c.newPlane(c.Shard)
	}
	for kind := range c.States {
		c.Optimizer = append(c.Optimizer, &Plane{Span: c.Shard, DType: c.StateTypes.Of(kind), chunk: c})
	}
	if c.Kind == Sparse {
		c.Rows = newSparseGradient(c, contents.Row)
		c.gradient, c.Ledger = c.Rows, c.Rows.ledger
		return c
	}
	c.Grad = newDenseGradient(c, c.Shard)
	c.gradient, c.Ledger = c.Grad, c.Grad.ledger
	switch {
	case c.Shard == c.Whole:
		c.Local = c.Grad
	case sharding.Stage == 1:
		c.Local = newDenseGradient(c, c.Whole)
	default:
		c.ReduceBuffer = &Plane{Span: c.Whole, DType: device.Float32}
	}
	return c
}

func (c *Chunk) newPlane(span Range) *Plane {
	return &Plane{Span: span, DType: device.Float32, chunk: c}
}

// Open gives the chunk's planes their pages, which the account owns and frees. Unless it is Sourced, their values are undefined.
func (c *Chunk) Open(account *offload.Account) {
	if c.account = account; c.Sourced {
		c.Weights.page = account.NewPageFrom(c.Weights.length(), c.sourceReader())
		return
	}
	for _, p := range slices.Concat([]*Plane{c.Weights}, c.private(), c.gradientPlanes(), c.unsent()) {
		p.open(account)
	}
}

// ShardOf returns any rank's shard of a dense chunk.
func (c *Chunk) ShardOf(rank int) Range { return Range{Hi: c.Shard.Len()}.Shift(rank * c.Shard.Len()) }

// A State says what may be done with a chunk.
type State int

const (
	// Idle chunks have no gradient.
	Idle State = iota
	// Accumulating chunks have a gradient, which further passes add to.
	Accumulating
	// UpdateQueued chunks have an update that a step has decided and that has not run. Their weights are stale, and their
	// gradient's memory belongs to the update, even once the ledger is reset.
	UpdateQueued
	// Frozen chunks never have a gradient.
	Frozen
)

func (s State) String() string {
	return [...]string{"idle", "accumulating", "waiting for its update", "frozen"}[s]
}

// State returns the chunk's.
func (c *Chunk) State() State {
	switch {
	case c.Frozen:
		return Frozen
	case len(c.queued) > 0:
		return UpdateQueued
	case !c.Ledger.Empty():
		return Accumulating
	}
	return Idle
}

type action string

const (
	pinPlane    action = "have a plane pinned"
	queueUpdate action = "queue an update"
	runUpdate   action = "run an update"
)

// legal lists what each state allows. A gradient is written through a pin, and can be reset in any state.
var legal = [...][]action{
	Idle:         {pinPlane, queueUpdate},
	Accumulating: {pinPlane, queueUpdate},
	UpdateQueued: {runUpdate},
	Frozen:       {pinPlane},
}

func (c *Chunk) must(a action) {
	if !slices.Contains(legal[c.State()], a) {
		panic(fmt.Sprintf("chunk %d is %v, and cannot %s", c.ID, c.State(), a))
	}
}

// MeasureEdits measures the gradient where it was written in part, so that the ledger can be totalled once the
// device has done its work.
func (c *Chunk) MeasureEdits() (err error) {
	for i := 0; i < c.Ledger.Len() && err == nil; i++ {
		if c.Ledger.State(i) == clip.Edited {
			_, plane := c.gradient.entry(i)
			err = Pins{Account: c.account}.with(plane, offload.Read, func(values View) { c.gradient.measure(i, values) })
		}
	}
	return err
}

// Gradients yields the fragment that each entry present in the ledger describes, and whether its values are finite.
func (c *Chunk) Gradients(yield func(f *Fragment, finite bool) bool) {
	for i := range c.Ledger.Len() {
		if f, _ := c.gradient.entry(i); c.Ledger.State(i) != clip.Absent && !yield(f, c.Ledger.Finite(i)) {
			return
		}
	}
}

// DropGradient forgets the gradient of one fragment.
func (f *Fragment) DropGradient() { f.Chunk.gradient.drop(f) }

// ResetGradient forgets the chunk's gradient and resets its norm state. It touches neither memory nor disk.
// A queued update still finds the values that it was decided on.
func (c *Chunk) ResetGradient() {
	if c.Ledger.Reset(); c.Rows != nil {
		c.Rows.freeSlots()
	}
	if c.State() == Idle {
		discard(c.gradient.planes())
	}
}
