package chunk

import (
	"cmp"
	"slices"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/offload"
)

// A SparseGradient is the gradient of some rows of a sparse chunk. Each row that is given one takes the next free slot,
// and the slots lie on several small pages, so memory and disk are spent on those rows alone. The ledger has an entry
// for each page, whose squares are summed in blocks counted from each row's start.
type SparseGradient struct {
	chunk          *Chunk
	width, perPage int // elements in a row, and slots on a page
	pages          []*Plane
	ledger         *clip.Ledger

	rows  []int       // by slot
	slots map[int]int // by row
}

func newSparseGradient(c *Chunk, width int) *SparseGradient {
	const pagesPerChunk = 8
	rows := c.Whole.Len() / width
	g := &SparseGradient{chunk: c, width: width, perPage: (rows + pagesPerChunk - 1) / pagesPerChunk}
	for lo := 0; lo < rows; lo += g.perPage {
		g.pages = append(g.pages, c.newPlane(Range{Hi: g.perPage * width}))
	}
	g.ledger = clip.NewLedger(len(g.pages))
	return g
}

// Write replaces, or adds to, the gradient of some rows. src is in the memory of the pool's device.
func (g *SparseGradient) Write(m RowMap, src device.Buffer, add bool) error {
	if g.slots == nil {
		g.slots = map[int]int{}
	}
	fresh, slotted := Range{Lo: len(g.rows)}, RowMap{Places: m.Places}
	for _, row := range m.Rows {
		slot, ok := g.slots[row]
		if !ok {
			slot = len(g.rows)
			g.slots[row], g.rows = slot, append(g.rows, row)
		}
		slotted.Rows = append(slotted.Rows, slot)
	}
	fresh.Hi = len(g.rows)
	return g.onPages(slotted, offload.Write, func(i int, m RowMap, values View) {
		blank := fresh.Shift(-i * g.perPage).Intersect(Range{Hi: g.perPage})
		values.Fill(Range{blank.Lo * g.width, blank.Hi * g.width}, noGradient)
		m.Scatter(values.Buffer, src, g.width, add)
		// Measuring now saves reading the page back from disk, but after every small write it would take quadratic time.
		const share = 8
		if g.ledger.MarkEdited(i, len(m.Rows))*share >= g.filled(i) {
			g.measure(i, values)
		}
	})
}

// Read copies the gradient of some rows to their places in dst: zeros for those that have none.
func (g *SparseGradient) Read(m RowMap, dst device.Buffer) error {
	m.Gather(dst, device.Buffer{}, g.width)
	var slotted RowMap
	for i, row := range m.Rows {
		if slot, ok := g.slots[row]; ok {
			slotted.Add(slot, m.Places[i])
		}
	}
	return g.onPages(slotted, offload.Read, func(_ int, m RowMap, values View) { m.Gather(dst, values.Buffer, g.width) })
}

// onPages calls use on each page that has some of the slots.
func (g *SparseGradient) onPages(slots RowMap, access offload.Access, use func(i int, slots RowMap, values View)) error {
	for i, m := range slots.Split(0, g.perPage) {
		if err := (Pins{Account: g.chunk.account}).with(g.pages[i], access, func(values View) { use(i, m, values) }); err != nil {
			return err
		}
	}
	return nil
}

// filled returns the number of a page's slots that are taken.
func (g *SparseGradient) filled(i int) int { return min(len(g.rows)-i*g.perPage, g.perPage) }

func (g *SparseGradient) planes() []*Plane                { return g.pages }
func (g *SparseGradient) entry(i int) (*Fragment, *Plane) { return g.chunk.Fragments[0], g.pages[i] }

func (g *SparseGradient) measure(i int, values View) {
	taken := values.Buffer.Slice(0, g.filled(i)*g.width)
	compute.Launch(taken.Device(), compute.MeasureRows{Src: taken, Width: g.width, Tally: g.ledger.Replace(i)})
}

func (g *SparseGradient) drop(*Fragment) {
	g.ledger.Reset()
	g.freeSlots()
}

func (g *SparseGradient) freeSlots() { g.rows, g.slots = nil, nil }

// claim updates each run of consecutive rows that have a gradient, and no others.
func (g *SparseGradient) claim(*Fragment) claim {
	pages := slices.Collect(slices.Chunk(g.rows, g.perPage))
	return claim{pages: len(pages), eachRun: func(held *Pins, apply applyRun) (err error) {
		for i := 0; i < len(pages) && err == nil; i++ {
			rows := pages[i]
			unpinned := held.with(g.pages[i], offload.Read, func(values View) {
				for lo, hi := 0, 1; lo < len(rows) && err == nil; lo, hi = hi, hi+1 {
					for hi < len(rows) && rows[hi] == rows[hi-1]+1 {
						hi++
					}
					slots := Range{lo * g.width, hi * g.width}
					err = apply(slots.Shift((rows[lo]-lo)*g.width), values.At(slots))
				}
			})
			err = cmp.Or(unpinned, err)
		}
		return err
	}}
}
