// Partialfc teaches a small network to tell made-up people apart, with an ArcFace head whose classes are split among
// ranks, sampled, and kept on disk as far as they exceed the memory. This trains 8 GB of centres and momentum in 1 GiB:
//
//	go run ./examples/partialfc -classes 2000000 -width 512 -rate 0.1 -memory 1024 -steps 10
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"runtime/debug"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

const (
	features = 64  // in a face
	people   = 200 // who appear in the data: few enough to be seen again in a short run
	heap     = 96  // MiB of the memory, for the Go heap
	program  = 32  // MiB more, for code and stacks
)

type job struct {
	classes, width, batch, ranks, steps int
	rate                                float64
	memory                              int64 // MiB
	dir                                 string
}

func main() {
	var j job
	flag.IntVar(&j.classes, "classes", 20000, "number of classes")
	flag.IntVar(&j.width, "width", 64, "length of an embedding")
	flag.Float64Var(&j.rate, "rate", 0.1, "share of the classes that a step takes")
	flag.IntVar(&j.batch, "batch", 128, "samples for each rank and step")
	flag.IntVar(&j.ranks, "ranks", 1, "number of ranks")
	flag.IntVar(&j.steps, "steps", 20, "number of steps")
	flag.Int64Var(&j.memory, "memory", 1024, "the whole process's memory, in MiB")
	flag.StringVar(&j.dir, "dir", ".", "folder, on a disk, for a nameless file with what exceeds the memory")
	flag.Parse()
	if min(j.classes, j.width, j.batch, j.steps) < 1 || !(j.rate > 0 && j.rate <= 1) || j.budget() <= 0 {
		log.Fatalf("-classes, -width, -batch and -steps must be positive, -rate above 0 and at most 1, and -memory above %d", heap+program)
	}
	debug.SetMemoryLimit(heap << 20)
	if err := j.run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// budget returns the bytes that are left for the pool.
func (j job) budget() int64 { return (j.memory - heap - program) << 20 }

func (j job) run(out io.Writer) error {
	pool, err := offload.NewPool(offload.Budget{Host: j.budget(), Dir: j.dir})
	if err != nil {
		return err
	}
	defer pool.Close()
	return comm.Run(context.Background(), j.ranks, func(ctx context.Context, group comm.Group) error {
		return j.train(ctx, group, pool, out)
	})
}

func (j job) train(ctx context.Context, group comm.Group, pool *offload.Pool, out io.Writer) error {
	backbone := nn.Sequential(nn.Linear("fc1", features, 256, nn.LinearOptions{}), nn.ReLU(), nn.Linear("fc2", 256, j.width, nn.LinearOptions{}))
	head := nn.PartialFC{Name: "head", Classes: j.classes, Width: j.width, Rate: j.rate, Margin: ops.Margin{Angle: 0.5}}

	// The head works on 1024 classes at a time, and saves each sampled centre with its logits for all ranks' samples.
	joined, sampled := int64(j.ranks*j.batch), int64(j.rate*float64(j.classes/j.ranks))
	perClass := 4 * (int64(j.width) + joined)
	activations := nn.NewActivations(pool, nn.ActivationSize{Working: 6 * (1024 + joined) * perClass, Saved: (sampled + 2048 + joined) * perClass})
	defer activations.Close()

	rule := optim.NewSGD(0.005)
	rule.Momentum, rule.WeightDecay = 0.9, 5e-4
	config := zero.Config{Rule: rule, Memory: pool, ChunkBytes: min(j.budget()/int64(64*j.ranks), 8<<20)}
	engine, err := zero.New(ctx, group, append(backbone.Specs(0), head.Specs(0)...), config)
	if err != nil {
		return err
	}
	defer engine.Abort()
	model, err := nn.Bind(engine, backbone)
	if err != nil {
		return err
	}
	for step := range uint64(j.steps) {
		faces, labels := j.samples(step, group.Rank())
		tape := ops.NewTape(ctx, activations.Options())
		embeddings := model.Forward(tape.Tensor(device.Floats(faces), j.batch, features))
		loss := head.Loss(model, embeddings, labels, step).Mean()
		_, _ = model.Backward(loss, nn.BackwardOptions{}) // an error stays on the tape
		own, err := loss.Item()
		tape.Close()
		if err != nil {
			return err
		}
		if _, err := engine.Step(ctx); err != nil {
			return err
		}
		mean := []float64{own / float64(j.ranks)}
		if err := group.Sum(ctx, mean); err != nil {
			return err
		}
		if disk := pool.Stats().Disk; group.Rank() == 0 {
			fmt.Fprintf(out, "step %d: loss %.2f, %d MiB read and %d MiB written so far\n", step+1, mean[0], disk.Out>>20, disk.In>>20)
		}
	}
	return engine.Close(ctx)
}

// samples returns faces, each a person's own pattern under noise, and those people's classes, which are evenly spread.
func (j job) samples(step uint64, rank int) (faces []float32, labels []int32) {
	draws := rand.New(rand.NewPCG(step+1, uint64(rank)))
	for range j.batch {
		class := draws.IntN(people) * j.classes / people
		pattern := rand.New(rand.NewPCG(0, uint64(class)))
		for range features {
			faces = append(faces, float32(pattern.NormFloat64()+0.3*draws.NormFloat64()))
		}
		labels = append(labels, int32(class))
	}
	return faces, labels
}
