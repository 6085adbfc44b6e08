package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// cover emits body for steps that cover [0, n), where n is at least step. The last step ends at n, and may
// overlap the one before: to copy some elements twice is quicker than to mask.
func cover(n Op, step int, body func(i Register)) {
	loop, done := label("loop"), label("done")
	i, last := counter(), clone(n)
	SUBQ(U32(step), last)
	place(loop)
	body(i)
	CMPQ(i, last)
	JEQ(done)
	ADDQ(U32(step), i)
	CMPQ(i, last)
	CMOVQGT(last, i)
	JMP(loop)
	place(done)
}

// row returns a pointer to the row of data whose offset is stored at the given address.
func row(data Register, offset Mem) Register {
	p := clone(offset)
	LEAQ(element(data, p), p)
	return p
}

func copyRows() {
	function("copyRowsAVX2", func() {
		dst, dstRows, src, srcRows := base("dst"), base("dstRows"), base("src"), base("srcRows")
		width := Load(Param("width"), GP64())
		by := func(v VecVirtual) func() {
			return func() {
				i, step, last := counter(), int(v.Size())/floatSize, clone(width)
				SUBQ(U32(step), last)
				inner := clone(width)
				DECQ(inner)
				repeat(i, argument(Param("dstRows").Len()), 1, func() {
					to, from, j := row(dst, entry(dstRows, i)), row(src, entry(srcRows, i)), counter()
					move := func(j Register) {
						VMOVUPS(element(from, j), v)
						VMOVUPS(v, element(to, j))
					}
					repeat(j, inner, step, func() { move(j) })
					move(last)
				})
			}
		}
		choose(width, U8(lanes), JLT, by(YMM()), by(XMM()))
	})
}

func transpose() {
	function("transposeAVX2", func() {
		cover(argument(Param("srcRows").Len()), lanes, func(j Register) {
			var from [lanes]Register
			src, srcRows := base("src"), base("srcRows")
			for r := range from {
				from[r] = row(src, entry(srcRows, j).Offset(r*intSize))
			}
			// A register is left for these only if j waits on the stack.
			dst, saved := base("dst"), AllocLocal(intSize)
			advance(j, dst)
			MOVQ(j, saved)
			cover(argument(Param("dstRows").Len()), lanes, func(i Register) {
				for _, first := range []int{0, lanes / 2} {
					for r, column := range columns(from, i, first) {
						offset := base("dstRows")
						MOVQ(entry(offset, i).Offset((first+r)*intSize), offset)
						VMOVUPS(column, element(dst, offset))
					}
				}
			})
			MOVQ(saved, j)
		})
	})
}

// columns returns four columns of eight rows, from column i+first on. Rows r and r+4 are loaded as the
// halves of one vector, so that no shuffle has to cross between halves.
func columns(rows [lanes]Register, i Register, first int) [4]VecVirtual {
	var v [4]VecVirtual
	for r := range v {
		v[r] = YMM()
		VMOVUPS(element(rows[r], i).Offset(first*floatSize), v[r].AsX())
		VINSERTF128(U8(1), element(rows[r+4], i).Offset(first*floatSize), v[r], v[r])
	}
	// Two perfect shuffles transpose four by four.
	for range 2 {
		next := [4]VecVirtual{YMM(), YMM(), YMM(), YMM()}
		for r := range 2 {
			VUNPCKLPS(v[r+2], v[r], next[2*r])
			VUNPCKHPS(v[r+2], v[r], next[2*r+1])
		}
		v = next
	}
	return v
}
