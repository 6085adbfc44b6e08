package main

import (
	"math/bits"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// A tile is the part of a product, from element (i, j) on, whose sums stay in registers.
type tile struct {
	multiplier
	panels int
	i, j   Mem
}

type sums [tileRows][]VecVirtual

// corner returns the address of the tile in Src or Dst, and the pitch of its rows.
func (t tile) corner(name string) (at, pitch Register) {
	at, pitch = clone(t.i), Load(operand(name).Field("Pitch"), GP64())
	IMULQ(pitch, at)
	ADDQ(t.j, at)
	LEAQ(element(Load(operand(name).Field("Data").Base(), GP64()), at), at)
	return at, pitch
}

// store sets the tile of Dst to that of Src plus s.
func (t tile) store(s sums) {
	src, srcPitch := t.corner("Src")
	dst, dstPitch := t.corner("Dst")
	for r := range s {
		for v, sum := range s[r] {
			VADDPS(Mem{Base: src, Disp: v * t.lanes * floatSize}, sum, sum)
			VMOVUPS(sum, Mem{Base: dst, Disp: v * t.lanes * floatSize})
		}
		advance(srcPitch, src)
		advance(dstPitch, dst)
	}
}

// fetch asks for the ends of each panel's rows. If their starts are in other cache lines, the last panel had those.
func (t tile) fetch(name string) {
	at, pitch := t.corner(name)
	for range tileRows {
		for panel := range t.panels {
			PREFETCHT0(Mem{Base: at, Disp: ((panel+1)*panelCols - 1) * floatSize})
		}
		advance(pitch, at)
	}
}

// fetchAhead takes so many panels' share of the addresses in Ahead, and counts them in fetched. It returns what asks for
// the next few of them, and the column of A before which each turn of a product is to do that: asking for all at
// once would hold up the product's own loads.
func fetchAhead(fetched, depth Mem, panels int) (end Mem, fetch func()) {
	turns, most := clone(argument(operand("Ahead").Len())), clone(depth)
	SUBQ(fetched, turns)
	SHRQ(U8(bits.Len(uint(panels-1))), turns) // a quotient that errs low
	SHRQ(U8(bits.TrailingZeros(depthUnroll)), most)
	for _, limit := range []Op{most, argument(Param("perTile"))} {
		CMPQ(turns, limit)
		CMOVQGT(limit, turns)
	}
	next, share := Load(operand("Ahead").Base(), GP64()), GP64()
	LEAQ(entry(next, clone(fetched)), next)
	IMUL3Q(U32(panels), turns, share)
	ADDQ(share, fetched)
	SHLQ(U8(bits.TrailingZeros(depthUnroll)), turns)
	end = AllocLocal(intSize)
	MOVQ(turns, end)
	return end, func() {
		for panel := range panels {
			PREFETCHT1(Mem{Base: clone(Mem{Base: next, Disp: panel * intSize})})
		}
		ADDQ(U8(panels*intSize), next)
	}
}
