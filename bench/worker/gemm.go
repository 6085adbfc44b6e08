package main

import (
	"context"
	"time"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// A gemmJob times the three products of some linear layers, on matrices of ones.
type gemmJob struct {
	Layers [][3]int // rows, inputs and outputs
}

func (j *gemmJob) run(context.Context) {
	ones := func(n int) device.Buffer { return filled(device.CPU(), device.Float32, n, 1) }
	var products []compute.MatMul
	for _, layer := range j.Layers {
		rows, in, out := layer[0], layer[1], layer[2]
		x, w, dy := ones(rows*in), ones(out*in), ones(rows*out)
		products = append(products,
			compute.MatMul{C: ones(rows * out), A: x, B: w, M: rows, N: out, K: in, TransB: true},
			compute.MatMul{C: ones(rows * in), A: dy, B: w, M: rows, N: in, K: out},
			compute.MatMul{C: ones(out * in), A: dy, B: x, M: out, N: in, K: rows, TransA: true})
	}
	serve(func() figures {
		start, corners := time.Now(), 0.0
		for _, p := range products {
			p.Run()
			c, _ := p.C.HostFloats()
			corners += float64(c[len(c)-1])
		}
		return figures{"seconds": time.Since(start).Seconds(), "corners": corners}
	})
}
