package compute

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
)

func (s source) matMul(dtype func() device.DType, m, n, k int, transA, transB bool) MatMul {
	return MatMul{
		C: unwritten(dtype(), m*n), A: s.normal(dtype(), m*k), B: s.normal(dtype(), k*n), Bias: s.normal(dtype(), n),
		M: m, N: n, K: k, TransA: transA, TransB: transB,
	}
}

func single() device.DType { return device.Float32 }

func exactMatMul(k MatMul) []exact {
	a, b, bias, c := float64s(k.A), float64s(k.B), float64s(k.Bias), make([]exact, k.M*k.N)
	index := func(row, col, rows, cols int, transposed bool) int {
		if transposed {
			return col*rows + row
		}
		return row*cols + col
	}
	for i := range c {
		row, col := i/k.N, i%k.N
		if len(bias) > 0 {
			c[i].add(bias[col])
		}
		for p := range k.K {
			c[i].add(a[index(row, p, k.M, k.K, k.TransA)] * b[index(p, col, k.K, k.N, k.TransB)])
		}
	}
	return c
}

func TestMatMulMatchesFloat64(t *testing.T) {
	s := newSource()
	shapes := [][3]int{
		{0, 3, 4}, {3, 0, 4}, {3, 4, 0}, {1, 1, 1}, {6, 16, 32}, {50, 10, 100},
		{matMulRows + 7, 19, 9}, {7, 2*matMulCols + 5, 11}, {9, 17, 2*blockDepth + 3}, {2*stripRows + 1, 32, blockDepth + 1},
		{stripRows + 1, 70, 4*blockDepth + 2},
	}
	for range 30 {
		shapes = append(shapes, [3]int{1 + s.IntN(40), 1 + s.IntN(40), 1 + s.IntN(40)})
	}
	for _, shape := range shapes {
		for orientation := range 4 {
			for _, dtype := range []func() device.DType{single, s.dtype, func() device.DType { return device.BFloat16 }} {
				k := s.matMul(dtype, shape[0], shape[1], shape[2], orientation&1 != 0, orientation&2 != 0)
				k.Bias = s.perhaps(k.Bias)
				k.Run()
				requireNear(t, exactMatMul(k), k.C, "C", []any{shape, k.TransA, k.TransB})
			}
		}
	}
}

func TestMatMulBitsDependOnNeitherThreadsNorOtherRows(t *testing.T) {
	k := newSource().matMul(single, 1000, 300, 600, false, true)
	requireSameOnAnyThreads(t, func() []byte { k.Run(); return bitsOf(k.C) })

	const row = 13
	alone := k
	alone.M, alone.A, alone.C = 1, k.A.Slice(row*k.K, (row+1)*k.K), unwritten(device.Float32, k.N)
	alone.Run()
	require.Equal(t, bitsOf(k.C.Slice(row*k.N, (row+1)*k.N)), bitsOf(alone.C))
}

func TestMatMulRefusesAShortOperand(t *testing.T) {
	k := newSource().matMul(single, 4, 5, 6, false, false)
	k.B = k.B.Slice(0, 29)
	require.PanicsWithValue(t, "compute: a buffer has 29 elements, not 30", k.Run)
}

func TestSumRowsMatchesFloat64(t *testing.T) {
	s := newSource()
	for _, shape := range [][2]int{{0, 5}, {5, 0}, {1, 1}, {50, 100}, {3*blockDepth + 1, 7}, {3, 2*shortRun + 9}} {
		for _, dtype := range floatTypes {
			rows, cols := shape[0], shape[1]
			k := SumRows{Dst: unwritten(s.dtype(), cols), Src: s.normal(dtype, rows*cols), Rows: rows, Cols: cols}
			k.Run()
			want := make([]exact, cols)
			for i, v := range float64s(k.Src) {
				want[i%cols].add(v)
			}
			requireNear(t, want, k.Dst, "Dst", shape)
		}
	}
}

func TestANarrowOperandGivesTheBitsOfItsWideValues(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	normal := func(n int) []float32 {
		values := make([]float32, n)
		for i := range values {
			values[i] = float32(random.NormFloat64())
		}
		return values
	}
	for i := range 60 {
		size := func() int { return []int{1, 7, 16, 64, 100, 257, 450}[random.IntN(7)] }
		dtype, offset := []device.DType{device.BFloat16, device.Float16, device.NF4}[i%3], random.IntN(2)*random.IntN(64)
		k := MatMul{M: 1 + random.IntN(20), N: size(), K: size(), TransB: i%2 == 0}
		k.A, k.B = device.Floats(normal(k.M*k.K)), device.Bytes(make([]byte, dtype.Bytes(offset+k.K*k.N))).As(dtype).Slice(offset, offset+k.K*k.N)
		wide, got, want := normal(k.K*k.N), make([]float32, k.M*k.N), make([]float32, k.M*k.N)
		require.NoError(t, k.B.WriteFloats(wide))
		require.NoError(t, k.B.ReadFloats(wide))
		k.C = device.Floats(got)
		k.Run()
		k.C, k.B = device.Floats(want), device.Floats(wide)
		k.Run()
		require.Equal(t, want, got, "%v, %d×%d×%d", dtype, k.M, k.N, k.K)
	}
}
