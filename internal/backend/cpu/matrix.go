package cpu

import "fmt"

var (
	farthest = farthestGo
	extend   = extendGo
)

// A Matrix is a view of Data whose element (i, j) is Data[Rows[i]+Cols[j]]. No offset is negative.
//
// Tables of offsets can say what strides cannot. With the pixels of an image as rows and a filter's taps
// as columns, the image itself is the matrix of patches that a convolution multiplies.
type Matrix struct {
	Data       []float32
	Rows, Cols []int
}

// T returns the transpose of m.
func (m Matrix) T() Matrix { return Matrix{m.Data, m.Cols, m.Rows} }

func (m Matrix) empty() bool { return len(m.Rows) == 0 || len(m.Cols) == 0 }

// check panics unless every element of m lies within its data.
func (m Matrix) check() {
	row, col, size := farthest(m.Rows), farthest(m.Cols), uint(len(m.Data))
	if row >= size || col >= size-row {
		panic(fmt.Sprintf("kernel: a matrix reaches offset %d+%d of %d", int(row), int(col), size))
	}
}

// farthestGo takes offsets as unsigned, so that a negative one is out of any range.
func farthestGo(offsets []int) (far uint) {
	for _, offset := range offsets {
		far = max(far, uint(offset))
	}
	return far
}

// Extend fills a table of offsets with copies of its first n, each copy stride more than the last.
func Extend(table []int, n, stride int) {
	if n > 0 {
		extend(table, n, stride)
	}
}

func extendGo(table []int, n, stride int) {
	for i := n; i < len(table); i++ {
		table[i] = table[i-n] + stride
	}
}
