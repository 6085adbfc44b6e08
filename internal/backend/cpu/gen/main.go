// Gen writes package cpu's x86 assembly. A function here is named for the loop that it emits: gate writes the body of
// gateAVX2, which x86_amd64.go declares, and whose twin gateGo says what it computes.
//
// Operands are in the Go assembler's order, with the destination last: VSUBPS(b, a, d) is d = a - b.
package main

import (
	"flag"
	"log"
	"os"
	"reflect"
	"runtime"
	"strings"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

var part = flag.String("part", "", "which loops to write: avx2, norms or avx512")

func main() {
	// Parsing opens the output, whose path is relative to this folder. The declarations are in the one above.
	flag.Parse()
	if err := os.Chdir(".."); err != nil {
		log.Fatal(err)
	}
	Package(".")
	ConstraintExpr("!purego")
	switch *part {
	case "avx2":
		loops(toBFloat16, fromBFloat16, toFloat16, fromFloat16, add, measure, deposit, settle, adam, amsgrad, sgd)
		loops(fromNF4, toNF4, adam8)
		loops(farthest, extend, copyEach, copyRuns, transpose, multiply, pair, transform)
		loops(gate, addReLU, confine, raise, addAt, mul, scale, dot, rotate)
		loops(greatest, exp, softmaxGrad, gelu, geluGrad, swish, swishGrad)
	case "norms":
		loops(moments)
		normLoops(normalize, gradSums, inputGrad, channelMoments, channelNormalize, channelGradSums, channelInputGrad)
	case "avx512":
		function("multiplyAVX512", avx512.multiply)
		function("multiplyPairsAVX512", avx512Pairs.multiply)
	}
	Generate()
	if *part == "avx512" {
		if err := spellPairProducts("avx512_amd64.s"); err != nil {
			log.Fatal(err)
		}
	}
}

// loops emits a function for each body.
func loops(bodies ...func()) {
	for _, body := range bodies {
		function(declaredName(body), body)
	}
}

// normLoops emits a function for each body, with a copy of that for each format. Its argument x chooses one.
func normLoops(bodies ...func(f format)) {
	for _, body := range bodies {
		function(declaredName(body), func() {
			chosen := argument(Param("x").Field("Format"))
			branch(chosen, U8(0), func() { body(float32Format()) }, func() {
				branch(chosen, U8(1), func() { body(bfloat16Format()) }, func() { body(float16Format()) })
			})
		})
	}
}

func declaredName(body any) string {
	return strings.TrimPrefix(runtime.FuncForPC(reflect.ValueOf(body).Pointer()).Name(), "main.") + "AVX2"
}
