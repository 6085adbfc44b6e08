// Gen writes package cpu's x86 assembly. Each function implements a declaration in the Go file
// that is named as its output is, and the twin of the same name says what it computes.
//
// Operands are in the Go assembler's order, with the destination last: VSUBPS(b, a, d) is d = a - b.
package main

import (
	"flag"
	"log"
	"os"

	. "github.com/mmcloughlin/avo/build"
)

var (
	part  = flag.String("part", "", "which loops to write: avx2, norms or avx512")
	parts = map[string]func(){"avx2": others, "norms": norms, "avx512": avx512.multiply}
)

func main() {
	// Parsing opens the output, whose path is relative to this folder. The declarations are in the one above.
	flag.Parse()
	if err := os.Chdir(".."); err != nil {
		log.Fatal(err)
	}
	Package(".")
	ConstraintExpr("!purego")
	parts[*part]()
	Generate()
}

func others() {
	casts()
	add()
	measures()
	adam()
	sgd()
	farthest()
	extend()
	copyEach()
	copyRuns()
	transpose()
	avx2.multiply()
	transform()
	gate()
	addReLU()
	confine()
	raise()
	addAt()
	mul()
	scale()
	dot()
	rotate()
	greatest()
	exp()
	softmaxGrad()
	activations()
}

func norms() {
	moments()
	normalize()
	gradSums()
	inputGrad()
	channelMoments()
	channelNormalize()
	channelGradSums()
	channelInputGrad()
}
