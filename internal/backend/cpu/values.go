package cpu

import (
	"fmt"
	"math"
	"unsafe"
)

// The formats of [Values]. They are plain ints because the generator loads only those, and it knows their numbers.
const (
	Float32 = iota
	BFloat16
	Float16
)

// Values are an operand of a normalisation's loops, which convert as they load and store so that 16-bit values cross
// the caches once. All of one call are in the same Format, which [Takes] must allow, and a result overlaps no other.
type Values struct {
	Bytes  []byte
	Format int
}

// vectorNorms says that the normalisations' loops are not their twins, which take only float32.
var vectorNorms bool

// Takes reports whether the loops take Values in a format, given the length of the runs that they would go along.
// The vector versions end a run with a vector that overlaps the one before, since AVX2 cannot mask 16-bit elements.
func Takes(format, run int) bool { return format == Float32 || vectorNorms && run >= lanes }

// forRun returns the chosen loop, or its twin if the runs are shorter than a vector.
func forRun[Loop any](run int, chosen, twin Loop) Loop {
	if run < lanes {
		return twin
	}
	return chosen
}

// Floats views float32 values.
func Floats(values []float32) Values {
	return Values{Bytes: unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))}
}

// shift is the logarithm of an element's size.
func (v Values) shift() uint {
	if v.Format == Float32 {
		return 2
	}
	return 1
}

// Len returns the number of elements.
func (v Values) Len() int { return len(v.Bytes) >> v.shift() }

// Slice returns elements lo up to hi.
func (v Values) Slice(lo, hi int) Values {
	return Values{v.Bytes[lo<<v.shift() : hi<<v.shift() : len(v.Bytes)], v.Format}
}

// At returns one element.
func (v Values) At(i int) float32 {
	element := unsafe.Pointer(&v.Bytes[i<<v.shift()])
	switch v.Format {
	case BFloat16:
		return math.Float32frombits(uint32(*(*uint16)(element)) << 16)
	case Float16:
		var wide [1]float32
		fromFloat16Go(wide[:], []uint16{*(*uint16)(element)})
		return wide[0]
	default:
		return *(*float32)(element)
	}
}

// floats is for the twins.
func (v Values) floats() []float32 {
	if v.Format != Float32 {
		panic("kernel: these loops take only float32")
	}
	return unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(v.Bytes))), v.Len())
}

// check panics unless v has n elements, and the others are like it.
func (v Values) check(n int, others ...Values) {
	checkLengths(n, v.Len())
	for _, other := range others {
		if other.Format != v.Format || len(other.Bytes) != len(v.Bytes) {
			panic(fmt.Sprintf("kernel: an operand has %d elements of format %d, not %d of %d", other.Len(), other.Format, n, v.Format))
		}
	}
}
