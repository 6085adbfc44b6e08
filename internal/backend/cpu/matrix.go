package cpu

import "fmt"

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
		panic(fmt.Sprintf("cpu: a matrix reaches offset %d+%d of %d", int(row), int(col), size))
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

// shortestRun is the least width that copyRuns takes. Each side of what transpose takes is at least lanes.
const shortestRun = lanes / 2

// Copy copies src to dst, which has its shape and shares no element with it. Where elements lie side by
// side in both, even along different axes, it moves them by vectors.
func Copy(dst, src Matrix) {
	checkLengths(len(dst.Rows), len(src.Rows))
	checkLengths(len(dst.Cols), len(src.Cols))
	if dst.empty() {
		return
	}
	dst.check()
	src.check()
	if !adjacent(dst.Cols, shortestRun) {
		dst, src = dst.T(), src.T()
	}
	switch {
	case adjacent(dst.Cols, shortestRun) && adjacent(src.Cols, shortestRun):
		copyAlong(dst, src)
	case adjacent(dst.Cols, lanes) && adjacent(src.Rows, lanes):
		copyAcross(dst, src)
	default:
		copyApart(dst, src)
	}
}

// copyAlong copies by runs of columns that are adjacent in both matrices. It takes runs of one width together,
// so that each row is read in order.
func copyAlong(dst, src Matrix) {
	for j, cols := 0, 0; j < len(dst.Cols); j += cols {
		width := run(dst.Cols[j:], src.Cols[j:])
		cols = width
		for j+cols < len(dst.Cols) && run(dst.Cols[j+cols:], src.Cols[j+cols:]) == width {
			cols += width
		}
		to, from := dst.block(0, len(dst.Rows), j, cols), src.block(0, len(dst.Rows), j, cols)
		if width < shortestRun {
			copyApart(to, from)
		} else {
			copyRuns(to, from, width)
		}
	}
}

// copyAcross copies by blocks whose columns are adjacent in dst, and whose rows are adjacent in src.
func copyAcross(dst, src Matrix) {
	for i, height := 0, 0; i < len(dst.Rows); i += height {
		height = run(src.Rows[i:], src.Rows[i:])
		for j, width := 0, 0; j < len(dst.Cols); j += width {
			width = run(dst.Cols[j:], dst.Cols[j:])
			if min(height, width) < lanes {
				copyApart(dst.block(i, height, j, width), src.block(i, height, j, width))
				continue
			}
			transpose(dst.Data[dst.Cols[j]:], dst.Rows[i:i+height], src.Data[src.Rows[i]:], src.Cols[j:j+width])
		}
	}
}

// copyApart copies an element at a time, along the columns unless they are too few to repay a loop.
func copyApart(dst, src Matrix) {
	if len(dst.Cols) < lanes {
		dst, src = dst.T(), src.T()
	}
	copyEach(dst, src)
}

func (m Matrix) block(i, height, j, width int) Matrix {
	return Matrix{m.Data, m.Rows[i : i+height], m.Cols[j : j+width]}
}

// adjacent reports whether offsets starts with a run of n.
func adjacent(offsets []int, n int) bool { return len(offsets) >= n && run(offsets[:n], offsets) == n }

// run returns how many leading offsets are consecutive in both a and b.
func run(a, b []int) int {
	b = b[:len(a)]
	for n := 1; n < len(a); n++ {
		if a[n] != a[0]+n || b[n] != b[0]+n {
			return n
		}
	}
	return len(a)
}

func copyEachGo(dst, src Matrix) {
	for i, row := range dst.Rows {
		to, from := dst.Data[row:], src.Data[src.Rows[i]:]
		for j, col := range dst.Cols {
			to[col] = from[src.Cols[j]]
		}
	}
}

func copyRunsGo(dst, src Matrix, width int) {
	for i, row := range dst.Rows {
		for j := 0; j < len(dst.Cols); j += width {
			copy(dst.Data[row+dst.Cols[j]:][:width], src.Data[src.Rows[i]+src.Cols[j]:])
		}
	}
}

func transposeGo(dst []float32, dstRows []int, src []float32, srcRows []int) {
	for i, row := range dstRows {
		for j, from := range srcRows {
			dst[row+j] = src[from+i]
		}
	}
}
