package compute

import "github.com/zeroshard/zeroshard/device"

// MatMul sets C[M,N] = op(A)[M,K] op(B)[K,N] + Bias[N], all row-major. Bias may be absent.
type MatMul struct {
	C, A, B, Bias  device.Buffer
	M, N, K        int
	TransA, TransB bool
}

// Run implements driver.Kernel.
func (k MatMul) Run() {
	a, b, bias, c := widened(k.A), widened(k.B), widened(k.Bias), make([]float32, k.M*k.N)
	ai, ap, bp, bj := k.K, 1, k.N, 1
	if k.TransA {
		ai, ap = 1, k.M
	}
	if k.TransB {
		bp, bj = 1, k.K
	}
	for i := range k.M {
		row := c[i*k.N:][:k.N]
		copy(row, bias)
		for p := range k.K {
			for j := range row {
				row[j] += a[i*ai+p*ap] * b[p*bp+j*bj]
			}
		}
	}
	narrow(k.C, c)
}

// SumRows sets Dst[Cols] to the sum of the rows of Src[Rows,Cols].
type SumRows struct {
	Dst, Src   device.Buffer
	Rows, Cols int
}

// Run implements driver.Kernel.
func (k SumRows) Run() {
	sums := make([]float32, k.Cols)
	for i, v := range widened(k.Src) {
		sums[i%k.Cols] += v
	}
	narrow(k.Dst, sums)
}
