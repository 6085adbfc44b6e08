package cpu

import "testing"

func TestMulTwins(t *testing.T) {
	for n := range 70 {
		compareTwins(t, mul, mulGo, anyValues, func(mul func(dst, a, b []float32), b *bench) {
			dst := b.operand(n)
			mul(dst, b.operand(n), b.operand(n))
			mul(dst, dst, b.operand(n))
		})
	}
}

func TestScaleTwins(t *testing.T) {
	for n := range 70 {
		compareTwins(t, scale, scaleGo, anyValues, func(scale func(dst, x []float32, factor float32), b *bench) {
			dst := b.operand(n)
			scale(dst, b.operand(n), 0.3)
			scale(dst, dst, -7)
		})
	}
}

func TestDotTwins(t *testing.T) {
	for n := range 70 {
		compareTwins(t, dot, dotGo, exactValues, func(dot func(a, b []float32) float32, b *bench) {
			b.keep(dot(b.operand(n), b.operand(n)))
		})
	}
}

func TestRotateTwins(t *testing.T) {
	for n := range 40 {
		compareTwins(t, rotate, rotateGo, anyValues, func(rotate func(dst, x, cos, sin []float32), b *bench) {
			rotate(b.operand(2*n), b.operand(2*n), b.operand(n), b.operand(n))
		})
	}
}
