package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

const (
	lanes     = 8
	floatSize = 4
	intSize   = 8
	lineSize  = 64
)

// Predicates of VCMPPS. Those that start with "not" are true of NaN.
const (
	unordered      = 3 // either operand is NaN
	notLess        = 5
	notLessOrEqual = 6
	ordered        = 7 // neither is NaN
)

var labels int

// function emits the function that is declared under the given name.
func function(name string, body func()) {
	Implement(name)
	Attributes(NOSPLIT)
	labels = 0
	body()
	VZEROUPPER()
	RET()
}

func label(name string) LabelRef {
	labels++
	return LabelRef(fmt.Sprintf("%s%d", name, labels))
}

func place(l LabelRef) { Label(string(l)) }

// branch emits: if a == b { equal() } else { other() }.
func branch(a, b Op, equal, other func()) { choose(a, b, JNE, equal, other) }

// choose compares a with b, and emits first, or second if the jump is taken.
func choose(a, b Op, jump func(Op), first, second func()) {
	otherwise, done := label("otherwise"), label("done")
	CMPQ(a, b)
	jump(otherwise)
	first()
	JMP(done)
	place(otherwise)
	second()
	place(done)
}

// repeat emits: for ; i+step <= n; i += step { body() }.
func repeat(i Register, n Op, step int, body func()) {
	loop, test, last := label("loop"), label("test"), n
	if step > 1 {
		last = clone(n)
		SUBQ(U32(step-1), last)
	}
	JMP(test)
	place(loop)
	body()
	ADDQ(U32(step), i)
	place(test)
	CMPQ(i, last)
	JLT(loop)
}

// doWhile emits: do { body(); i += step } while (i < n).
func doWhile(i Register, n, step Op, body func()) {
	loop := label("loop")
	place(loop)
	body()
	ADDQ(step, i)
	CMPQ(i, n)
	JLT(loop)
}

func counter() Register {
	i := GP64()
	XORQ(i, i)
	return i
}

func clone(from Op) GPVirtual {
	r := GP64()
	MOVQ(from, r)
	return r
}

// argument returns where an argument lies on the stack, which spares a register.
func argument(c gotypes.Component) Mem {
	basic, err := c.Resolve()
	if err != nil {
		panic(err)
	}
	return basic.Addr
}

func base(slice string) Register   { return Load(Param(slice).Base(), GP64()) }
func length(slice string) Register { return Load(Param(slice).Len(), GP64()) }

// element returns the address of a float32, and entry that of an int.
func element(base, i Register) Mem { return Mem{Base: base, Index: i, Scale: floatSize} }
func entry(base, i Register) Mem   { return Mem{Base: base, Index: i, Scale: intSize} }

// advance moves pointers forward by n float32 values.
func advance(n Register, pointers ...Register) {
	for _, p := range pointers {
		LEAQ(element(p, n), p)
	}
}

func zero() VecVirtual {
	v := YMM()
	VXORPS(v, v, v)
	return v
}

func broadcast(from Op) VecVirtual {
	v := YMM()
	VBROADCASTSS(from, v)
	return v
}

// scalar broadcasts a field of the argument s.
func scalar(name string) VecVirtual { return broadcast(argument(Param("s").Field(name))) }

// constant returns a vector with the given bits in each lane.
func constant(bits uint32) VecVirtual {
	r := GP32()
	MOVL(U32(bits), r)
	return everyLane(r)
}

// everyLane broadcasts a general register of 32 bits.
func everyLane(r Register) VecVirtual {
	x := XMM()
	VMOVD(r, x)
	return broadcast(x)
}

// fold combines the lanes of v into its first, and returns that.
func fold(v VecVirtual, combine func(...Op)) Register {
	low, high := v.AsX(), XMM()
	VEXTRACTF128(U8(1), v, high)
	combine(high, low, low)
	VMOVHLPS(low, low, high)
	combine(high, low, low)
	VMOVSHDUP(low, high)
	combine(high, low, low)
	return low
}

// result returns the first lane of x as the function's result of the given name.
func result(name string, x Register) { VMOVSS(x, argument(Return(name))) }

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
	mask := everyLane(n.As32())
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
