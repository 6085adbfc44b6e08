package zero

import (
	"cmp"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/norm"
	"github.com/zeroshard/zeroshard/offload"
)

// sheets are the ledger of a sparse chunk. Each row that has a gradient takes the next free slot, and the slots lie on
// several small pages, so memory and disk are spent on those rows alone.
type sheets struct {
	width, perSheet int
	planes          []*plane
	tallies         []norm.Tally // of those in use; the device writes them
	edited          []int        // rows written to each since it was measured

	rows  []int       // by slot
	slots map[int]int // by row
}

func newSheets(rows, width int) *sheets {
	const perChunk = 8
	s := &sheets{width: width, perSheet: (rows + perChunk - 1) / perChunk}
	for lo := 0; lo < rows; lo += s.perSheet {
		s.planes = append(s.planes, &plane{span: chunk.Range{Hi: s.perSheet * width}, dtype: device.Float32})
	}
	s.tallies, s.edited = make([]norm.Tally, len(s.planes)), make([]int, len(s.planes))
	return s
}

// inUse returns the number of sheets that so many slots take.
func (s *sheets) inUse(slots int) int { return (slots + s.perSheet - 1) / s.perSheet }

// filled returns the number of a sheet's slots that are taken.
func (s *sheets) filled(i int) int { return min(len(s.rows)-i*s.perSheet, s.perSheet) }

// write replaces or adds to the gradient of some rows.
func (s *sheets) write(on device.Device, account *offload.Account, p pairing, src device.Buffer, add bool) error {
	if s.slots == nil {
		s.slots = map[int]int{}
	}
	fresh, slotted := chunk.Range{Lo: len(s.rows)}, pairing{places: p.places}
	for _, row := range p.rows {
		slot, ok := s.slots[row]
		if !ok {
			slot = len(s.rows)
			s.slots[row], s.rows = slot, append(s.rows, row)
		}
		slotted.rows = append(slotted.rows, slot)
	}
	fresh.Hi = len(s.rows)
	for i, within := range slotted.split(0, s.perSheet) {
		if err := s.onSheet(pins{account: account}, i, offload.Write, func(values device.Buffer) {
			blank := fresh.Shift(-i * s.perSheet).Intersect(chunk.Range{Hi: s.perSheet})
			fillAbsent(on, values.Slice(blank.Lo*s.width, blank.Hi*s.width))
			move := within.in(values, src, s.width)
			move.Add = add
			compute.Launch(on, move)
			// Measuring now saves reading the sheet back from disk, but after every small write it would take quadratic time.
			const share = 8
			if s.edited[i] += len(within.rows); s.edited[i]*share >= s.filled(i) {
				s.measure(on, i, values)
			}
		}); err != nil {
			return err
		}
	}
	return nil
}

func (s *sheets) measure(on device.Device, i int, values device.Buffer) {
	compute.Launch(on, compute.MeasureRows{Src: values.Slice(0, s.filled(i)*s.width), Width: s.width, Tally: &s.tallies[i]})
	s.edited[i] = 0
}

// measureEdits brings the tallies up to date.
func (s *sheets) measureEdits(on device.Device, account *offload.Account) (err error) {
	for i := 0; i < s.inUse(len(s.rows)) && err == nil; i++ {
		if s.edited[i] > 0 {
			err = s.onSheet(pins{account: account}, i, offload.Read, func(values device.Buffer) { s.measure(on, i, values) })
		}
	}
	return err
}

// read copies the gradient of some rows to dst: zeros for those that have none.
func (s *sheets) read(on device.Device, account *offload.Account, p pairing, dst device.Buffer) error {
	compute.Launch(on, p.out(dst, device.Buffer{}, s.width))
	var slotted pairing
	for i, row := range p.rows {
		if slot, ok := s.slots[row]; ok {
			slotted.add(slot, p.places[i])
		}
	}
	for i, within := range slotted.split(0, s.perSheet) {
		if err := s.onSheet(pins{account: account}, i, offload.Read, func(values device.Buffer) {
			compute.Launch(on, within.out(dst, values, s.width))
		}); err != nil {
			return err
		}
	}
	return nil
}

// eachRun calls apply on each run of consecutive rows among those that the slots held, with its range in the chunk.
func (s *sheets) eachRun(held *pins, rows []int, apply func(chunk.Range, device.Buffer) error) error {
	for i := range s.inUse(len(rows)) {
		var failure error
		rows := rows[i*s.perSheet : min((i+1)*s.perSheet, len(rows))]
		if err := s.onSheet(pins{account: held.account, onHost: held.onHost}, i, offload.Read, func(values device.Buffer) {
			for lo, hi := 0, 1; lo < len(rows) && failure == nil; lo, hi = hi, hi+1 {
				for hi < len(rows) && rows[hi] == rows[hi-1]+1 {
					hi++
				}
				run := chunk.Range{Hi: (hi - lo) * s.width}.Shift(rows[lo] * s.width)
				failure = apply(run, values.Slice(lo*s.width, hi*s.width))
			}
		}); err != nil || failure != nil {
			return cmp.Or(err, failure)
		}
	}
	return nil
}

// onSheet calls use on one sheet, which held pins for just so long.
func (s *sheets) onSheet(held pins, i int, access offload.Access, use func(values device.Buffer)) error {
	defer held.release()
	if values := held.pin(s.planes[i], access); held.err == nil {
		use(values.buffer)
	}
	return held.err
}

// forget marks every row's gradient as absent, without touching its memory.
func (s *sheets) forget() { s.rows, s.slots = nil, nil }
