package main

import (
	"math/bits"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// corner returns the address of element (i, j) of Src or Dst, and the pitch of its rows.
func corner(name string, i, j Mem) (at, pitch Register) {
	at, pitch = clone(i), Load(operand(name).Field("Pitch"), GP64())
	IMULQ(pitch, at)
	ADDQ(j, at)
	LEAQ(element(Load(operand(name).Field("Data").Base(), GP64()), at), at)
	return at, pitch
}

// store sets the tile of Dst at (i, j) to that of Src plus t.
func (t tile) store(i, j Mem) {
	src, srcPitch := corner("Src", i, j)
	dst, dstPitch := corner("Dst", i, j)
	for r := range t {
		for v, sum := range t[r] {
			VADDPS(Mem{Base: src, Disp: v * lanes * floatSize}, sum, sum)
			VMOVUPS(sum, Mem{Base: dst, Disp: v * lanes * floatSize})
		}
		advance(srcPitch, src)
		advance(dstPitch, dst)
	}
}

// fetchTile asks for the ends of a tile's rows. If their starts are in other cache lines, the last tile had those.
func fetchTile(name string, i, j Mem) {
	at, pitch := corner(name, i, j)
	for range tileRows {
		PREFETCHT0(Mem{Base: at, Disp: (tileCols - 1) * floatSize})
		advance(pitch, at)
	}
}

// fetchAhead takes one tile's share of the addresses in Ahead, and counts them in fetched. It returns what asks for
// the next of them, and the column of A before which each turn of a product is to do that: asking for all at
// once would hold up the product's own loads.
func fetchAhead(fetched, depth Mem) (end Mem, fetch func()) {
	share, most := clone(argument(operand("Ahead").Len())), clone(depth)
	SUBQ(fetched, share)
	SHRQ(U8(bits.TrailingZeros(depthUnroll)), most)
	for _, limit := range []Op{most, argument(Param("perTile"))} {
		CMPQ(share, limit)
		CMOVQGT(limit, share)
	}
	next := Load(operand("Ahead").Base(), GP64())
	LEAQ(entry(next, clone(fetched)), next)
	ADDQ(share, fetched)
	SHLQ(U8(bits.TrailingZeros(depthUnroll)), share)
	end = AllocLocal(intSize)
	MOVQ(share, end)
	return end, func() {
		PREFETCHT1(Mem{Base: clone(Mem{Base: next})})
		ADDQ(U8(intSize), next)
	}
}
