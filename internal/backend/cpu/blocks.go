package cpu

import (
	"encoding/binary"
	"math"
)

// Block is the number of values that share a scale. A block is that scale as a float32, and then its values' codes.
const Block = 64

// The bytes in a block.
const (
	NF4Bytes    = 4 + Block/2
	MomentBytes = 4 + Block
)

// leastScale is the least that a block's values are divided by, so that the inverse is finite.
const leastScale = 0x1p-126

func scaleOf(block []byte) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(block)) }

// setScale returns the factor that takes the scale off a value.
func setScale(block []byte, scale float32) float32 {
	binary.LittleEndian.PutUint32(block, math.Float32bits(scale))
	return 1 / max(scale, leastScale)
}

func magnitude(v float32) float32 { return math.Float32frombits(math.Float32bits(v) &^ signBit) }

func largestMagnitude(values []float32) (largest float32) {
	for _, v := range values {
		largest = max(largest, magnitude(v))
	}
	return largest
}

func checkBlocks(values []float32, blocks []byte, size int) {
	checkLengths(len(values)*size, len(blocks)*Block)
	checkLengths(0, len(values)%Block)
}

// nf4Levels are what QLoRA's NormalFloat codes stand for: quantiles of a normal distribution, with an exact zero.
var nf4Levels = [16]float32{
	-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0,
	0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1,
}

// nf4Bounds lie halfway between the levels.
var nf4Bounds = func() (bounds [15]float32) {
	for i := range bounds {
		bounds[i] = (nf4Levels[i] + nf4Levels[i+1]) / 2
	}
	return bounds
}()

// FromNF4 decodes whole blocks. A value is its level times the scale. The codes are eight little-endian words, and that of
// value i is the (i div 8)th group of four bits in word i mod 8, so that one shift brings a whole vector's into place.
func FromNF4(dst []float32, src []byte) {
	checkBlocks(dst, src, NF4Bytes)
	fromNF4(dst, src, &nf4Levels)
}

// ToNF4 encodes whole blocks as bitsandbytes does: the scale is the largest magnitude, and each value takes the nearest level.
func ToNF4(dst []byte, src []float32) {
	checkBlocks(src, dst, NF4Bytes)
	toNF4(dst, src, &nf4Bounds)
}

func fromNF4Go(dst []float32, src []byte, levels *[16]float32) {
	for ; len(dst) > 0; dst, src = dst[Block:], src[NF4Bytes:] {
		scale, values := scaleOf(src), (*[Block]float32)(dst)
		for lane := range lanes {
			word := binary.LittleEndian.Uint32(src[4+4*lane:])
			for i := lane; i < Block; i, word = i+lanes, word>>4 {
				values[i] = levels[word&15] * scale
			}
		}
	}
}

func toNF4Go(dst []byte, src []float32, bounds *[15]float32) {
	for ; len(src) > 0; dst, src = dst[NF4Bytes:], src[Block:] {
		inverse := setScale(dst, largestMagnitude(src[:Block]))
		for lane := range lanes {
			var word uint32
			for i := Block - lanes + lane; i >= 0; i -= lanes {
				v, code := float32(src[i]*inverse), uint32(0)
				for step := uint32(8); step > 0; step /= 2 {
					code += step * (math.Float32bits(bounds[code+step-1]-v) >> 31) // a search with no branch to guess
				}
				word = word<<4 | code
			}
			binary.LittleEndian.PutUint32(dst[4+4*lane:], word)
		}
	}
}

// The largest values of a block of moments, in units of its scale.
const (
	largestMean = 127 * 127
	largestRoot = 255
)

// highestRoot bounds a stored root, so that one whose square has overflowed does not spoil its neighbours.
const highestRoot = 0x1p63

// FromMean8 decodes whole blocks of Adam's first moment. A signed byte c stands for c·|c| times the scale, so that small
// values have finer steps.
func FromMean8(dst []float32, src []byte) {
	checkBlocks(dst, src, MomentBytes)
	for ; len(dst) > 0; dst, src = dst[Block:], src[MomentBytes:] {
		scale := scaleOf(src)
		for i, code := range src[4:MomentBytes] {
			c := float32(int8(code))
			dst[i] = float32(c*magnitude(c)) * scale
		}
	}
}

// ToMean8 encodes whole blocks. It gives back the same bytes for what [FromMean8] gave, and so does [ToVariance8].
func ToMean8(dst []byte, src []float32) { toMean8(dst, src, 0) }

// toMean8 and toVariance8 add a dither to each code before they round it.
func toMean8(dst []byte, src []float32, dither float32) {
	checkBlocks(src, dst, MomentBytes)
	for ; len(src) > 0; dst, src = dst[MomentBytes:], src[Block:] {
		inverse := setScale(dst, largestMagnitude(src[:Block])/largestMean)
		for i, m := range src[:Block] {
			dst[4+i] = byte(nearest(float32(math.Copysign(float64(root(magnitude(m)*inverse)+dither), float64(m)))))
		}
	}
}

// FromVariance8 decodes whole blocks of Adam's second moment. An unsigned byte c stands for the square of c times the scale.
func FromVariance8(dst []float32, src []byte) {
	checkBlocks(dst, src, MomentBytes)
	for ; len(dst) > 0; dst, src = dst[Block:], src[MomentBytes:] {
		scale := scaleOf(src)
		for i, code := range src[4:MomentBytes] {
			r := float32(code) * scale
			dst[i] = r * r
		}
	}
}

// ToVariance8 encodes whole blocks. Only zero gets the code 0, since Adam divides by the root.
func ToVariance8(dst []byte, src []float32) { toVariance8(dst, src, 0) }

func toVariance8(dst []byte, src []float32, dither float32) {
	checkBlocks(src, dst, MomentBytes)
	for ; len(src) > 0; dst, src = dst[MomentBytes:], src[Block:] {
		inverse := setScale(dst, min(root(largestMagnitude(src[:Block])), highestRoot)/largestRoot)
		for i, v := range src[:Block] {
			r := min(root(magnitude(v)), highestRoot)
			dst[4+i] = byte(max(nearest(float32(r*inverse)+dither), int32(min(math.Float32bits(r), 1))))
		}
	}
}

func root(v float32) float32  { return float32(math.Sqrt(float64(v))) }
func nearest(v float32) int32 { return int32(math.RoundToEven(float64(v))) }
