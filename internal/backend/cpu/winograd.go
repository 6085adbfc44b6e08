package cpu

// A Transform is one of the changes of basis in Winograd's method for 3x3 filters, F(2x2, 3x3). It takes a small
// square X to L X Lᵀ, for a matrix L of its own.
//
// The 2x2 outputs of a 4x4 square of inputs are ToOutputs(FromInputs(inputs) * FromTaps(filter)), where * is by
// element: 16 products in place of 36. The filter's gradient is ToTaps(FromInputs(inputs) * FromOutputs(gradient)).
type Transform int

// The transforms, with the sides of their squares.
const (
	FromInputs  Transform = iota // 4 to 4
	FromTaps                     // 3 to 4
	FromOutputs                  // 2 to 4
	ToTaps                       // 4 to 3
	ToOutputs                    // 4 to 2
)

var bases = [...][][]float32{
	FromInputs:  {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}},
	FromTaps:    {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}},
	FromOutputs: {{1, 0}, {1, 1}, {1, -1}, {0, 1}},
	ToTaps:      {{1, 0.5, 0.5, 0}, {0, 0.5, -0.5, 0}, {0, 0.5, 0.5, 1}},
	ToOutputs:   {{1, 1, 1, 0}, {0, 1, -1, 1}},
}

// Apply transforms each row of src, which is a square in row-major order, to the same row of dst. It does so
// TileCols times over: an element of either matrix is the first of that many, which lie side by side.
func (t Transform) Apply(dst, src Matrix) {
	to, from := len(bases[t]), len(bases[t][0])
	checkLengths(len(dst.Rows), len(src.Rows))
	checkLengths(to*to, len(dst.Cols))
	checkLengths(from*from, len(src.Cols))
	if dst.empty() {
		return
	}
	for _, m := range [...]Matrix{dst, src} {
		m.Data = m.Data[:len(m.Data)-(TileCols-1)]
		m.check()
	}
	transform(int(t), dst, src)
}

func transformGo(t int, dst, src Matrix) {
	type run = [TileCols]float32
	// A factor of zero must not meet a value that is not finite.
	add := func(sum *run, factor float32, values *run) {
		if factor != 0 {
			for i, v := range values {
				sum[i] += factor * v
			}
		}
	}
	basis := bases[t]
	to, from := len(basis), len(basis[0])
	for r, row := range dst.Rows {
		for i, left := range basis {
			var line [4]run
			for k, factor := range left {
				for j := range from {
					add(&line[j], factor, (*run)(src.Data[src.Rows[r]+src.Cols[k*from+j]:]))
				}
			}
			for j, right := range basis {
				out := (*run)(dst.Data[row+dst.Cols[i*to+j]:])
				*out = run{}
				for k, factor := range right {
					add(out, factor, &line[k])
				}
			}
		}
	}
}
