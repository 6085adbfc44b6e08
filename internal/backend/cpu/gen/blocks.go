package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

const (
	blockLen    = 64
	nf4Bytes    = 4 + blockLen/2
	momentBytes = 4 + blockLen
	vectorSize  = lanes * floatSize
	greaterThan = 14 // a predicate of VCMPPS
)

// spilled keeps a vector on the stack, for a loop that has too many for the registers.
func spilled(v VecVirtual) Mem {
	slot := AllocLocal(vectorSize)
	VMOVUPS(v, slot)
	return slot
}

// vectorAt returns the address of one of the vectors of the block that starts at element i.
func vectorAt(base, i Register, vector int) Mem { return element(base, i).Offset(vector * vectorSize) }

// setScale returns what emits the store of a block's scale, from its largest magnitude, and gives its inverse.
func setScale(largestCode float32) func(scale, blocks Register) VecVirtual {
	divisor, least, one := spilled(number(largestCode)), spilled(number(0x1p-126)), spilled(number(1))
	return func(scale, blocks Register) VecVirtual {
		inverse := XMM()
		VDIVSS(divisor, scale, scale)
		VMOVSS(scale, Mem{Base: blocks})
		VMAXSS(least, scale, scale)
		VMOVSS(one, inverse)
		VDIVSS(scale, inverse, inverse)
		return broadcast(inverse)
	}
}

func fromNF4() {
	dst, src, levels, i := base("dst"), base("src"), Load(Param("levels"), GP64()), counter()
	repeat(i, length("dst"), blockLen, func() {
		scale, low, high, codes := broadcast(Mem{Base: src}), YMM(), YMM(), YMM()
		VMULPS(Mem{Base: levels}, scale, low)
		VMULPS(Mem{Base: levels}.Offset(vectorSize), scale, high)
		VMOVDQU(Mem{Base: src}.Offset(floatSize), codes)
		for vector := range blockLen / lanes {
			a, b, fourthBit := YMM(), YMM(), YMM()
			VPERMPS(low, codes, a)
			VPERMPS(high, codes, b)
			VPSLLD(U8(28), codes, fourthBit)
			VBLENDVPS(fourthBit, b, a, a)
			VMOVUPS(a, vectorAt(dst, i, vector))
			VPSRLD(U8(4), codes, codes)
		}
		ADDQ(U8(nf4Bytes), src)
	})
}

func toNF4() {
	dst, src, bounds, i := base("dst"), base("src"), Load(Param("bounds"), GP64()), counter()
	magnitude, inverseOf := constant(1<<31-1), setScale(1)
	repeat(i, length("src"), blockLen, func() {
		largest, codes := zero(), zero()
		for vector := range blockLen / lanes {
			v := YMM()
			VANDPS(vectorAt(src, i, vector), magnitude, v)
			VMAXPS(v, largest, largest)
		}
		inverse, vector := inverseOf(fold(largest, VMAXPS), dst), clone(U32(blockLen-lanes))
		ADDQ(i, vector)
		next := label("vector")
		place(next)
		v := YMM()
		VMULPS(element(src, vector), inverse, v)
		VPSLLD(U8(4), codes, codes)
		for bound := range 15 {
			above := broadcast(Mem{Base: bounds}.Offset(bound * floatSize))
			VCMPPS(U8(greaterThan), above, v, above)
			VPSUBD(above, codes, codes)
		}
		SUBQ(U8(lanes), vector)
		CMPQ(vector, i)
		JGE(next)
		VMOVDQU(codes, Mem{Base: dst}.Offset(floatSize))
		ADDQ(U8(nf4Bytes), dst)
	})
}

// adam8 advances the moments of one block while it steps and encodes the block before, whose largest moments it then knows.
// So the divider, which only the second part uses, is always busy.
func adam8() {
	Attributes(0) // Its frame is large enough to need the check of the stack.
	master, grad, mean, variance, n, i := base("master"), base("grad"), base("mean"), base("variance"), length("master"), counter()
	slots := func() Mem { return AllocLocal(blockLen * floatSize) }
	means, variances, meanCodes, rootCodes := slots(), slots(), slots(), slots()
	s := map[string]Mem{}
	for _, name := range []string{"Limit", "Beta1", "Beta2", "MeanGain", "RootGain", "Shrink", "Eps", "StepSize", "Dither"} {
		s[name] = spilled(scalar(name))
	}
	lower := zero()
	VSUBPS(s["Limit"], lower, lower)
	magnitude, highest, one := constant(1<<31-1), spilled(number(0x1p63)), spilled(constant(1))
	inverseOfMeans, inverseOfRoots := setScale(127*127), setScale(255)
	order := spilled(byteTable("packedOrder", func(i int) int { return []int{i/8 + i/4%2*4, 0, 0, 0}[i%4] }))
	var meanScale, varianceScale, largestMean, largestVariance VecVirtual
	meanInverse, rootInverse := YMM(), YMM()

	advance := func(vector int, clamps bool) {
		at, m, v, size := cursor{index: i, vector: vector}, YMM(), YMM(), YMM()
		at.prefetch(master, grad)
		VPMOVSXBD(Mem{Base: mean}.Offset(floatSize+vector*lanes), m)
		VCVTDQ2PS(m, m)
		VANDPS(magnitude, m, size)
		VMULPS(size, m, m)
		VMULPS(meanScale, m, m)
		VPMOVZXBD(Mem{Base: variance}.Offset(floatSize+vector*lanes), v)
		VCVTDQ2PS(v, v)
		VMULPS(v, v, v)
		VMULPS(varianceScale, v, v)
		g, gain := at.load(grad), YMM()
		if clamps {
			VMINPS(s["Limit"], g, g)
			VMAXPS(lower, g, g)
		}
		VMULPS(s["MeanGain"], g, gain)
		VADDPS(gain, m, m)
		VMULPS(s["RootGain"], g, g)
		VMULPS(g, g, g)
		VADDPS(g, v, v)
		VMOVUPS(m, means.Offset(vector*vectorSize))
		VMOVUPS(v, variances.Offset(vector*vectorSize))
		VANDPS(magnitude, m, m)
		VMAXPS(m, largestMean, largestMean)
		VMAXPS(v, largestVariance, largestVariance)
	}
	finish := func(vector int) {
		at, m, root, code, least := cursor{index: i, vector: vector - blockLen/lanes}, YMM(), YMM(), YMM(), YMM()
		VSQRTPS(variances.Offset(vector*vectorSize), root)
		VMOVUPS(means.Offset(vector*vectorSize), m)
		VANDPS(magnitude, m, code)
		VMULPS(meanInverse, code, code)
		VSQRTPS(code, code)
		VADDPS(s["Dither"], code, code)
		VCVTPS2DQ(code, code)
		VPSIGND(m, code, code)
		VMOVDQU(code, meanCodes.Offset(vector*vectorSize))
		VMINPS(highest, root, code)
		VMULPS(rootInverse, code, code)
		VADDPS(s["Dither"], code, code)
		VCVTPS2DQ(code, code)
		VPMINUD(one, root, least)
		VPMAXSD(least, code, code)
		VMOVDQU(code, rootCodes.Offset(vector*vectorSize))
		w := at.load(master)
		VADDPS(s["Eps"], root, root)
		VDIVPS(root, m, m)
		VMULPS(s["StepSize"], m, m)
		VMULPS(s["Shrink"], w, w)
		VSUBPS(m, w, w)
		at.store(w, master)
	}
	// storeCodes emits the narrowing of the finished block's codes to bytes.
	storeCodes := func(codes Mem, blocks Register, pack func(...Op)) {
		for first := 0; first < blockLen/lanes; first += 4 {
			halves := [2]VecVirtual{YMM(), YMM()}
			for h, half := range halves {
				VMOVDQU(codes.Offset((first+2*h)*vectorSize), half)
				VPACKSSDW(codes.Offset((first+2*h+1)*vectorSize), half, half)
			}
			pack(halves[1], halves[0], halves[0])
			VMOVDQU(order, halves[1])
			VPERMD(halves[0], halves[1], halves[0])
			VMOVDQU(halves[0], Mem{Base: blocks}.Offset(floatSize+first*lanes-momentBytes))
			PREFETCHT0(Mem{Base: blocks}.Offset(prefetchDistance + first/4*lineSize))
		}
	}
	turn := func(advances, finishes, clamps bool) {
		if advances {
			meanScale, varianceScale, largestMean, largestVariance = broadcast(Mem{Base: mean}), broadcast(Mem{Base: variance}), zero(), zero()
			VMULPS(s["Beta1"], meanScale, meanScale)
			VMULPS(varianceScale, varianceScale, varianceScale)
			VMULPS(s["Beta2"], varianceScale, varianceScale)
		}
		for vector := range blockLen / lanes {
			if finishes {
				finish(vector)
			}
			if advances {
				advance(vector, clamps)
			}
		}
		if advances {
			VMOVAPS(inverseOfMeans(fold(largestMean, VMAXPS), mean), meanInverse)
			largestRoot := fold(largestVariance, VMAXPS)
			VSQRTSS(largestRoot, largestRoot, largestRoot)
			VMINSS(highest, largestRoot, largestRoot)
			VMOVAPS(inverseOfRoots(largestRoot, variance), rootInverse)
		}
		if finishes {
			storeCodes(meanCodes, mean, VPACKSSWB)
			storeCodes(rootCodes, variance, VPACKUSWB)
		}
		ADDQ(U8(momentBytes), mean)
		ADDQ(U8(momentBytes), variance)
	}
	branch(n, U8(0), func() {}, func() {
		turn(true, false, true)
		ADDQ(U8(blockLen), i)
		rest := func(clamps bool) func() {
			return func() { repeat(i, n, blockLen, func() { turn(true, true, clamps) }) }
		}
		const infinity = 0xff << 23
		limit := GP64()
		MOVL(s["Limit"], limit.As32())
		branch(limit, U32(infinity), rest(false), rest(true))
		turn(false, true, false)
	})
}
