package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// farthest has no vector instruction to use, but several maxima at once hide the latency of one.
func farthest() {
	offsets, n, i := base("offsets"), length("offsets"), counter()
	far := []Register{counter(), counter(), counter(), counter()}
	raise := func(far Register, to Op) {
		offset := clone(to)
		CMPQ(far, offset)
		CMOVQCS(offset, far)
	}
	for _, unroll := range []int{len(far), 1} {
		repeat(i, n, unroll, func() {
			for u := range unroll {
				raise(far[u], entry(offsets, i).Offset(u*intSize))
			}
		})
	}
	for _, other := range far[1:] {
		raise(far[0], other)
	}
	Store(far[0], Return("far"))
}

// extend doubles what is filled at each turn, so that a load seldom waits for the store just before it.
func extend() {
	table, size := base("table"), length("table")
	filled, stride := Load(Param("n"), GP64()), Load(Param("stride"), GP64())
	double, done := label("double"), label("done")
	place(double)
	count, rest, strides := clone(size), GP64(), YMM()
	SUBQ(filled, count)
	JLE(done)
	CMPQ(count, filled)
	CMOVQGT(filled, count)
	LEAQ(entry(table, filled), rest)
	VMOVQ(stride, strides.AsX())
	VPBROADCASTQ(strides.AsX(), strides)

	i := counter()
	repeat(i, count, int(strides.Size())/intSize, func() {
		v := YMM()
		VPADDQ(entry(table, i), strides, v)
		VMOVDQU(v, entry(rest, i))
	})
	repeat(i, count, 1, func() {
		offset := clone(entry(table, i))
		ADDQ(stride, offset)
		MOVQ(offset, entry(rest, i))
	})
	ADDQ(filled, filled)
	ADDQ(stride, stride)
	JMP(double)
	place(done)
}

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

// A matrixRow is a row of a Matrix: where its offsets count from, and the table of them.
type matrixRow struct{ origin, cols Register }

// element returns the address of column j+skip.
func (r matrixRow) element(j Register, skip int) Mem {
	return element(r.origin, clone(entry(r.cols, j).Offset(skip*intSize)))
}

func (r matrixRow) pointer(j Register) Register { return row(r.origin, entry(r.cols, j)) }

// eachRow emits body for each row of the matrices dst and src, giving it their number of columns.
func eachRow(body func(to, from matrixRow, cols Register)) {
	field := func(matrix, name string) Register { return Load(Param(matrix).Field(name).Base(), GP64()) }
	dstCols, srcCols, cols, i := field("dst", "Cols"), field("src", "Cols"), Load(Param("dst").Field("Cols").Len(), GP64()), counter()
	origin := func(matrix string) Register { return row(field(matrix, "Data"), entry(field(matrix, "Rows"), i)) }
	repeat(i, argument(Param("dst").Field("Rows").Len()), 1, func() {
		body(matrixRow{origin("dst"), dstCols}, matrixRow{origin("src"), srcCols}, cols)
	})
}

func copyEach() {
	eachRow(func(to, from matrixRow, cols Register) {
		j := counter()
		for _, unroll := range []int{4, 1} {
			repeat(j, cols, unroll, func() {
				for u := range unroll {
					v := GP32()
					MOVL(from.element(j, u), v)
					MOVL(v, to.element(j, u))
				}
			})
		}
	})
}

// copyRuns moves the ends of a run as two vectors, which may overlap each other or what lies between.
func copyRuns() {
	width := Load(Param("width"), GP64())
	by := func(v VecVirtual, between bool) func() {
		return func() {
			step, last := int(v.Size())/floatSize, clone(width)
			SUBQ(U32(step), last)
			eachRow(func(toRow, fromRow matrixRow, cols Register) {
				j := counter()
				doWhile(j, cols, width, func() {
					to, from, k := toRow.pointer(j), fromRow.pointer(j), counter()
					move := func(k Register) {
						VMOVUPS(element(from, k), v)
						VMOVUPS(v, element(to, k))
					}
					if between {
						doWhile(k, last, U32(step), func() { move(k) })
					} else {
						move(k)
					}
					move(last)
				})
			})
		}
	}
	choose(width, U8(lanes), JLT, func() {
		choose(width, U8(2*lanes), JGT, by(YMM(), false), by(YMM(), true))
	}, by(XMM(), false))
}

func transpose() {
	cover(argument(Param("srcRows").Len()), lanes, func(j Register) {
		var from [lanes]Register
		src, srcRows := base("src"), base("srcRows")
		for r := range from {
			from[r] = row(src, entry(srcRows, j).Offset(r*intSize))
		}
		dst := base("dst")
		advance(j, dst)
		// The inner loop needs j's register.
		saved := AllocLocal(intSize)
		MOVQ(j, saved)
		cover(argument(Param("dstRows").Len()), lanes, func(i Register) {
			// The processor does not follow so many streams by itself.
			for _, p := range from {
				PREFETCHT0(element(p, i).Offset(4 * lineSize))
			}
			for _, first := range []int{0, lanes / 2} {
				for r, column := range columns(from, i, first) {
					offset := base("dstRows")
					MOVQ(entry(offset, i).Offset((first+r)*intSize), offset)
					PREFETCHT0(element(dst, offset).Offset(2 * lineSize))
					VMOVUPS(column, element(dst, offset))
				}
			}
		})
		MOVQ(saved, j)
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
