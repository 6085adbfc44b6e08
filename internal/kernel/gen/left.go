package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// A leftOperand emits what it needs to read column k+skip of a tile's rows of A, and returns a function that
// emits the broadcast of one row's element. The compact copy of that column is at scratch.
type leftOperand func(k Register, skip int, scratch Mem) func(r int) VecVirtual

// inPlace reads the rows from i on through A's tables.
func inPlace(i Mem) leftOperand {
	var origins [tileRows]Register
	a := operand("A")
	data, rows, first := Load(a.Field("Data").Base(), GP64()), Load(a.Field("Rows").Base(), GP64()), clone(i)
	for r := range origins {
		origins[r] = row(data, entry(rows, first).Offset(r*intSize))
	}
	cols := Load(a.Field("Cols").Base(), GP64())
	return func(k Register, skip int, _ Mem) func(int) VecVirtual {
		col := clone(entry(cols, k).Offset(skip * intSize))
		return func(r int) VecVirtual { return broadcast(element(origins[r], col)) }
	}
}

// copying copies what it reads. It gathers a column into one vector: a store for each element would halve the rate.
func copying(from leftOperand) leftOperand {
	return func(k Register, skip int, scratch Mem) func(int) VecVirtual {
		var column VecVirtual
		read := from(k, skip, scratch)
		return func(r int) VecVirtual {
			v := read(r)
			if r == 0 {
				column = v
			} else {
				VBLENDPS(U8(1<<r), v, column, column)
			}
			if r == tileRows-1 {
				VMOVUPS(column, scratch)
			}
			return v
		}
	}
}

func copied(_ Register, _ int, scratch Mem) func(int) VecVirtual {
	return func(r int) VecVirtual { return broadcast(scratch.Offset(r * floatSize)) }
}
