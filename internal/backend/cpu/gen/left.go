package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// A leftOperand emits what it needs to read column k+skip of a tile's rows of A. The compact copy of that column
// is at scratch.
type leftOperand func(k Register, skip int, scratch Mem) leftColumn

// A leftColumn emits the broadcast of one row's element to v.
type leftColumn func(r int, v VecVirtual)

// inPlace reads the rows from i on through A's tables.
func inPlace(i Mem) leftOperand {
	var origins [tileRows]Register
	a := operand("A")
	data, rows, first := Load(a.Field("Data").Base(), GP64()), Load(a.Field("Rows").Base(), GP64()), clone(i)
	for r := range origins {
		origins[r] = row(data, entry(rows, first).Offset(r*intSize))
	}
	return func(k Register, skip int, _ Mem) leftColumn {
		col := Load(a.Field("Cols").Base(), GP64())
		MOVQ(entry(col, k).Offset(skip*intSize), col)
		return func(r int, v VecVirtual) { VBROADCASTSS(element(origins[r], col), v) }
	}
}

// copyingElements copies what it reads.
func copyingElements(from leftOperand) leftOperand {
	return func(k Register, skip int, scratch Mem) leftColumn {
		read := from(k, skip, scratch)
		return func(r int, v VecVirtual) {
			read(r, v)
			VMOVSS(v.AsX(), scratch.Offset(r*floatSize))
		}
	}
}

// copyingColumns gathers a column into one vector first: in a tile of one panel, a store for each element would
// halve the rate.
func copyingColumns(from leftOperand) leftOperand {
	return func(k Register, skip int, scratch Mem) leftColumn {
		var column VecVirtual
		read := from(k, skip, scratch)
		return func(r int, v VecVirtual) {
			read(r, v)
			if r == 0 {
				column = v
			} else {
				VBLENDPS(U8(1<<r), v, column, column)
			}
			if r == tileRows-1 {
				VMOVUPS(column, scratch)
			}
		}
	}
}

func copied(_ Register, _ int, scratch Mem) leftColumn {
	return func(r int, v VecVirtual) { VBROADCASTSS(scratch.Offset(r*floatSize), v) }
}
