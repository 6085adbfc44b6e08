package cpu

import "testing"

func TestGateTwins(t *testing.T) {
	for n := range 70 {
		compareTwins(t, gate, gateGo, anyValues, func(gate func(dst, values, control []float32), b *bench) {
			gate(b.operand(n), b.operand(n), b.operand(n))
		})
	}
}

func TestConfineTwins(t *testing.T) {
	for n := range 70 {
		compareTwins(t, confine, confineGo, anyValues, func(confine func(dst, values []float32, lo, hi float32), b *bench) {
			confine(b.operand(n), b.operand(n), 0, 1)
			confine(b.operand(n), b.operand(n), -infinity, 0)
		})
	}
}

func TestAddReLUIsAddAndGate(t *testing.T) {
	apart := func(dst, a, b []float32) { addGo(dst, a, b); gateGo(dst, dst, dst) }
	for n := range 70 {
		compareTwins(t, AddReLU, apart, []draw{whole, awkward}, func(run func(dst, a, b []float32), b *bench) {
			run(b.operand(n), b.operand(n), b.operand(n))
		})
	}
}
