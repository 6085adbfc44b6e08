package chunk

// Pack lays tensors out in chunks of the given capacity, rounded up so that each of the ranks gets a shard
// of whole blocks. The last chunk of a class is only as long as it needs to be; the others are equal, so that
// one's memory can be reused for the next.
func Pack(tensors []Tensor, ranks, capacity int) Layout {
	capacity = roundUp(max(capacity, 1), ranks*Align)
	var layout Layout
	filling := map[int]int{} // class to the index of its last chunk
	for i, t := range tensors {
		for start := 0; start < t.Len; {
			last, started := filling[t.Class]
			n := 0
			if started {
				n = t.fitting(start, capacity-layout[last].used(), capacity)
			}
			if n == 0 {
				filling[t.Class] = len(layout)
				layout = append(layout, Contents{Class: t.Class, Len: capacity})
				continue
			}
			c := &layout[last]
			c.Placements = append(c.Placements, Placement{Range{0, n}.Shift(c.used()), i, start})
			start += n
		}
	}
	for _, last := range filling {
		layout[last].Len = roundUp(layout[last].used(), ranks*Align)
	}
	return layout
}

// Search packs tensors with the capacity, from half of limit up to limit, that leaves the least padding.
// It splits no tensor that fits within limit.
func Search(tensors []Tensor, ranks, limit int) Layout {
	const candidates = 128
	grain := ranks * Align
	limit = max(limit/grain, 1) * grain
	least := limit / 2
	for _, t := range tensors {
		if t.Len <= limit {
			least = max(least, t.Len)
		}
	}
	best := Pack(tensors, ranks, limit)
	stride := roundUp(max((limit-least)/candidates, 1), grain)
	for capacity := limit - stride; capacity >= least; capacity -= stride {
		if layout := Pack(tensors, ranks, capacity); layout.Len() < best.Len() {
			best = layout
		}
	}
	return best
}

// fitting returns how many of t's elements, from start on, go into the room left in a chunk.
func (t Tensor) fitting(start, room, capacity int) int {
	switch {
	case t.Len-start <= room:
		return t.Len - start
	case t.Len <= capacity:
		return 0
	}
	// A cut between rows lets the rows on either side be leased without a copy.
	cut := max(t.Row, 1)
	for cut%Align != 0 {
		cut *= 2
	}
	if cut > capacity/8 {
		cut = Align
	}
	return room / cut * cut
}

func (c Contents) used() int {
	if len(c.Placements) == 0 {
		return 0
	}
	return roundUp(c.Placements[len(c.Placements)-1].Hi, Align)
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
