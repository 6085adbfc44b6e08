package main

import (
	"context"
	"math"
	"time"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/device/cuda"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// An adamJob times AdamW's kernel on a GPU, and a copy there.
type adamJob struct{ Elements, Rounds int }

func (j *adamJob) run(context.Context) {
	gpu := must(cuda.Open(0))
	defer gpu.Close()
	on := gpu.Device()

	// With both moments at the gradient's, they need no correction, and each update takes the rate off each weight.
	adam := compute.Adam{
		Scale: 1, Limit: math.MaxFloat32, Shrink: 1 - 1e-3*0.01, Beta1Complement: 0.1, Beta2: 0.999, Beta2Complement: 0.001,
		InvSqrtCorrection2: 1, Eps: 1e-8, StepSize: 1e-3,
	}
	var spare device.Buffer
	for _, b := range []*device.Buffer{&adam.Master, &adam.Grad, &adam.Mean, &adam.Variance, &spare} {
		*b = filled(on, device.Float32, j.Elements, 1)
	}
	seconds := func(round func()) float64 {
		start := time.Now()
		for range j.Rounds {
			round()
		}
		check(on.Wait())
		return time.Since(start).Seconds() / float64(j.Rounds)
	}
	serve(func() figures {
		updating := seconds(func() { compute.Launch(on, adam) })
		copying := seconds(func() { check(device.Copy(spare, adam.Master)) })
		last := make([]float32, 1)
		check(spare.Slice(j.Elements-1, j.Elements).ReadFloats(last))
		return figures{"update": updating, "copy": copying, "weight": float64(last[0])}
	})
}
