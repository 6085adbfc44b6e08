package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// prefetchDistance is how many bytes ahead of a sweep its operands are asked for.
const prefetchDistance = 1024

// A cursor is one vector's place in a sweep over float32 slices.
type cursor struct {
	index  Register
	vector int        // which of the vectors of an unrolled turn
	mask   VecVirtual // the lanes that exist, or nil if all do
}

// sweep emits body for each vector of n elements, unroll at a turn. The last, partial vector goes through
// the same instructions under a mask, so it gets the same bits.
func sweep(n Op, unroll int, body func(at cursor)) {
	i := counter()
	if unroll > 1 {
		repeat(i, n, unroll*lanes, func() {
			for vector := range unroll {
				body(cursor{index: i, vector: vector})
			}
		})
	}
	repeat(i, n, lanes, func() { body(cursor{index: i}) })

	done, left := label("done"), clone(n)
	SUBQ(i, left)
	JZ(done)
	body(cursor{index: i, mask: firstLanes(left)})
	place(done)
}

// firstLanes returns a mask of the first n lanes: none if n is negative.
func firstLanes(n GPVirtual) VecVirtual {
	x := XMM()
	VMOVD(n.As32(), x)
	mask := broadcast(x)
	VPCMPGTD(laneNumbers, mask, mask)
	return mask
}

var laneNumbers = func() Mem {
	table := GLOBL("laneNumbers", RODATA|NOPTR)
	for lane := range lanes {
		DATA(lane*floatSize, U32(lane))
	}
	return table
}()

func (c cursor) address(base Register) Mem {
	return element(base, c.index).Offset(c.vector * lanes * floatSize)
}

// load reads zero in the lanes that do not exist.
func (c cursor) load(base Register) VecVirtual {
	v := YMM()
	if c.mask == nil {
		VMOVUPS(c.address(base), v)
	} else {
		VMASKMOVPS(c.address(base), c.mask, v)
	}
	return v
}

func (c cursor) store(v VecVirtual, base Register) {
	if c.mask == nil {
		VMOVUPS(v, c.address(base))
	} else {
		VMASKMOVPS(v, c.mask, c.address(base))
	}
}

// trim zeroes the lanes of v that do not exist.
func (c cursor) trim(v VecVirtual) {
	if c.mask != nil {
		VANDPS(c.mask, v, v)
	}
}

// prefetch asks, once a cache line, for what lies ahead in each slice. It may reach past the slice's end:
// that cannot fault, and the caller's next tile is usually there.
func (c cursor) prefetch(bases ...Register) {
	if c.mask != nil || c.vector*lanes*floatSize%lineSize != 0 {
		return
	}
	for _, base := range bases {
		PREFETCHT0(c.address(base).Offset(prefetchDistance))
	}
}
