package kernel

var (
	copyRows  = copyRowsGo
	transpose = transposeGo
)

// shortestRow is the least width that copyRows takes. Each side of what transpose takes is at least lanes.
const shortestRow = lanes / 2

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
	if !adjacent(dst.Cols, shortestRow) {
		dst, src = dst.T(), src.T()
	}
	switch {
	case adjacent(dst.Cols, shortestRow) && adjacent(src.Cols, shortestRow):
		copyAlong(dst, src)
	case adjacent(dst.Cols, lanes) && adjacent(src.Rows, lanes):
		copyAcross(dst, src)
	default:
		copyEach(dst, src)
	}
}

// copyAlong copies by runs of columns that are adjacent in both matrices.
func copyAlong(dst, src Matrix) {
	for j, width := 0, 0; j < len(dst.Cols); j += width {
		width = run(dst.Cols[j:], src.Cols[j:])
		if width < shortestRow {
			copyEach(dst.block(0, len(dst.Rows), j, width), src.block(0, len(dst.Rows), j, width))
			continue
		}
		copyRows(dst.Data[dst.Cols[j]:], dst.Rows, src.Data[src.Cols[j]:], src.Rows, width)
	}
}

// copyAcross copies by blocks whose columns are adjacent in dst, and whose rows are adjacent in src.
func copyAcross(dst, src Matrix) {
	for i, height := 0, 0; i < len(dst.Rows); i += height {
		height = run(src.Rows[i:], src.Rows[i:])
		for j, width := 0, 0; j < len(dst.Cols); j += width {
			width = run(dst.Cols[j:], dst.Cols[j:])
			if min(height, width) < lanes {
				copyEach(dst.block(i, height, j, width), src.block(i, height, j, width))
				continue
			}
			transpose(dst.Data[dst.Cols[j]:], dst.Rows[i:i+height], src.Data[src.Rows[i]:], src.Cols[j:j+width])
		}
	}
}

func copyEach(dst, src Matrix) {
	if len(dst.Cols) < lanes {
		dst, src = dst.T(), src.T()
	}
	for i, row := range dst.Rows {
		to, from, cols := dst.Data[row:], src.Data[src.Rows[i]:], src.Cols[:len(dst.Cols)]
		for j, col := range dst.Cols {
			to[col] = from[cols[j]]
		}
	}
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

func copyRowsGo(dst []float32, dstRows []int, src []float32, srcRows []int, width int) {
	for i, row := range dstRows {
		copy(dst[row:][:width], src[srcRows[i]:])
	}
}

func transposeGo(dst []float32, dstRows []int, src []float32, srcRows []int) {
	for i, row := range dstRows {
		for j, from := range srcRows {
			dst[row+j] = src[from+i]
		}
	}
}
