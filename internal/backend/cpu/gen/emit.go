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

// constant returns a vector with the given bits in each lane.
func constant(bits uint32) VecVirtual {
	r, x := GP32(), XMM()
	MOVL(U32(bits), r)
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
