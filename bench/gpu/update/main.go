// Command update times AdamW's kernel on a GPU, and a copy there, for bench/gpu/benchmarks.py. It reads the job as one
// line of JSON, and then answers each further line with the seconds of an update, those of a copy, and the last weight.
package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"log"
	"math"
	"os"
	"time"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/device/cuda"
	"github.com/zeroshard/zeroshard/internal/compute"
)

func main() {
	if err := serve(); err != nil {
		log.Fatal(err)
	}
}

func serve() error {
	requests := bufio.NewScanner(os.Stdin)
	requests.Scan()
	var job struct{ Elements, Rounds int }
	if err := json.Unmarshal(requests.Bytes(), &job); err != nil {
		return err
	}
	gpu, err := cuda.Open(0)
	if err != nil {
		return err
	}
	defer gpu.Close()
	on := gpu.Device()

	// With both moments at the gradient's, they need no correction, and each update takes the rate off each weight.
	adam := compute.Adam{
		Scale: 1, Limit: math.MaxFloat32, Shrink: 1 - 1e-3*0.01, Beta1Complement: 0.1, Beta2: 0.999, Beta2Complement: 0.001,
		InvSqrtCorrection2: 1, Eps: 1e-8, StepSize: 1e-3,
	}
	var spare device.Buffer
	for _, b := range []*device.Buffer{&adam.Master, &adam.Grad, &adam.Mean, &adam.Variance, &spare} {
		if *b, err = on.Alloc(device.Float32, job.Elements); err != nil {
			return err
		}
		compute.Launch(on, compute.Fill{Dst: *b, Value: 1})
	}
	seconds := func(round func()) float64 {
		start := time.Now()
		for range job.Rounds {
			round()
		}
		err = cmp.Or(err, on.Wait())
		return time.Since(start).Seconds() / float64(job.Rounds)
	}
	for requests.Scan() {
		updating := seconds(func() { compute.Launch(on, adam) })
		copying := seconds(func() { err = cmp.Or(err, device.Copy(spare, adam.Master)) })
		last := make([]float32, 1)
		if err := cmp.Or(err, spare.Slice(job.Elements-1, job.Elements).ReadFloats(last)); err != nil {
			return err
		}
		fmt.Println(updating, copying, last[0])
	}
	return requests.Err()
}
