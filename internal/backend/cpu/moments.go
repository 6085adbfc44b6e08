package cpu

var moments = momentsGo

// momentsBlock is how many values are summed in float32 before the sum moves to float64.
const momentsBlock = 2048

// Moments returns the sum of x - center, and the sum of its squares.
func Moments(x []float32, center float32) (sum, squares float64) {
	for lo := 0; lo < len(x); lo += momentsBlock {
		s, q := moments(x[lo:min(lo+momentsBlock, len(x))], center)
		sum, squares = sum+float64(s), squares+float64(q)
	}
	return sum, squares
}

func momentsGo(x []float32, center float32) (sum, squares float32) {
	var s, q float64
	for _, v := range x {
		d := float64(v - center)
		s, q = s+d, q+d*d
	}
	return float32(s), float32(q)
}
