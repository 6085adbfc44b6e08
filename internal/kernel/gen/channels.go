package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// A layout is the argument of type Channels.
type layout struct {
	rows, channels, spatial Mem
	mean                    Register
}

func newLayout() layout {
	s := Param("s")
	return layout{
		rows: argument(s.Field("Rows")), channels: argument(s.Field("Mean").Len()), spatial: argument(s.Field("Spatial")),
		mean: Load(s.Field("Mean").Base(), GP64()),
	}
}

// A reader emits the load of what a slice holds for each lane's channel.
type reader func(perChannel Register) VecVirtual

// eachRow emits body for each row, with the pointers in values moved to its start, where a channel is one value of a row.
func (l layout) eachRow(values []Register, body func()) {
	repeat(counter(), l.rows, 1, func() {
		body()
		advance(clone(l.channels), values...)
	})
}

// eachRun emits body for each channel of each row, with the pointers in values moved to its start.
func (l layout) eachRun(values []Register, body func(c, spatial Register)) {
	spatial := clone(l.spatial)
	repeat(counter(), l.rows, 1, func() {
		c := counter()
		repeat(c, l.channels, 1, func() {
			body(c, spatial)
			advance(spatial, values...)
		})
	})
}

// transform emits a loop that sets dst to a function of the operands. Prepare loads what that needs of each channel.
func (l layout) transform(dst Register, operands []Register, prepare func(reader) func(cursor) VecVirtual) {
	values := append([]Register{dst}, operands...)
	branch(l.spatial, U8(1), func() {
		l.eachRow(values, func() {
			sweep(l.channels, 2, func(at cursor) {
				at.prefetch(values...)
				at.store(prepare(at.load)(at), dst)
			})
		})
	}, func() {
		l.eachRun(values, func(c, spatial Register) {
			value := prepare(func(p Register) VecVirtual { return broadcast(element(p, c)) })
			assign(dst, spatial, func(at cursor) VecVirtual {
				at.prefetch(operands...)
				return value(at)
			})
		})
	})
}

// reduce emits a loop that adds each channel's sum of a to sum, and of a*d to dot. Terms gives a and d.
func (l layout) reduce(sum, dot Register, operands []Register, terms func(at cursor, mean VecVirtual) (a, d VecVirtual)) {
	branch(l.spatial, U8(1), func() {
		l.eachRow(operands, func() {
			sweep(l.channels, 2, func(at cursor) {
				at.prefetch(operands...)
				a, d := terms(at, at.load(l.mean))
				VFMADD213PS(at.load(dot), a, d)
				at.store(d, dot)
				s := at.load(sum)
				VADDPS(a, s, s)
				at.store(s, sum)
			})
		})
	}, func() {
		l.eachRun(operands, func(c, spatial Register) {
			const unroll = 2
			mean, sums, dots := broadcast(element(l.mean, c)), newTotal(unroll), newTotal(unroll)
			sweep(spatial, unroll, func(at cursor) {
				at.prefetch(operands...)
				a, d := terms(at, mean)
				VADDPS(a, sums[at.vector], sums[at.vector])
				VFMADD231PS(a, d, dots[at.vector])
			})
			settle := func(run, to Register) {
				VADDSS(element(to, c), run, run)
				VMOVSS(run, element(to, c))
			}
			settle(sums.fold(), sum)
			settle(dots.fold(), dot)
		})
	})
}

// centered returns x - mean.
func centered(at cursor, x Register, mean VecVirtual) VecVirtual {
	d := at.load(x)
	VSUBPS(mean, d, d)
	return d
}

func channelMoments() {
	function("channelMomentsAVX2", func() {
		x := base("x")
		newLayout().reduce(base("sum"), base("squares"), []Register{x}, func(at cursor, mean VecVirtual) (_, _ VecVirtual) {
			d, a := centered(at, x, mean), YMM()
			at.trim(d)
			VMOVAPS(d, a)
			return a, d
		})
	})
}

func channelNormalize() {
	function("channelNormalizeAVX2", func() {
		l, x, scale, shift := newLayout(), base("x"), base("scale"), base("shift")
		l.transform(base("y"), []Register{x}, func(read reader) func(cursor) VecVirtual {
			mean, scale, shift := read(l.mean), read(scale), read(shift)
			return func(at cursor) VecVirtual {
				v := centered(at, x, mean)
				VFMADD213PS(shift, scale, v)
				return v
			}
		})
	})
}

func channelGradSums() {
	function("channelGradSumsAVX2", func() {
		dy, x := base("dy"), base("x")
		newLayout().reduce(base("sum"), base("dot"), []Register{dy, x}, func(at cursor, mean VecVirtual) (_, _ VecVirtual) {
			return at.load(dy), centered(at, x, mean)
		})
	})
}

func channelInputGrad() {
	function("channelInputGradAVX2", func() {
		l, dy, x, scale, offset, slope := newLayout(), base("dy"), base("x"), base("scale"), base("offset"), base("slope")
		l.transform(base("dx"), []Register{dy, x}, func(read reader) func(cursor) VecVirtual {
			mean, scale, offset, slope := read(l.mean), read(scale), read(offset), read(slope)
			return func(at cursor) VecVirtual {
				v := at.load(dy)
				VFMSUB213PS(offset, scale, v)
				VFNMADD231PS(slope, centered(at, x, mean), v)
				return v
			}
		})
	})
}
