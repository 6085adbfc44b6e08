// Accumulate splits one batch into passes of unequal size. With Count, the step is that of the whole batch, and the
// norm that is clipped is the norm of the sum.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

type point [2]float32

func main() {
	a, b, c, d := point{1, 8}, point{2, 0}, point{4, 5}, point{5, 3}
	for _, split := range [][][][]point{ // by rank, then pass
		{{{a, b, c, d}}},
		{{{a}, {b, c, d}}},
		{{{a}, {b, c}}, {{d}}},
	} {
		if err := comm.Run(context.Background(), len(split), func(ctx context.Context, group comm.Group) error {
			return step(ctx, group, split[group.Rank()])
		}); err != nil {
			log.Fatal(err)
		}
	}
}

// step moves a centre from the origin towards the points. A point's loss is half its squared distance from the centre.
func step(ctx context.Context, group comm.Group, passes [][]point) error {
	engine, err := zero.New(ctx, group, []zero.Spec{{Name: "centre", Shape: []int{2}}}, zero.Config{Rule: optim.NewSGD(1), Clip: clip.ByNorm(1)})
	if err != nil {
		return err
	}
	defer engine.Abort()
	centre := engine.Param("centre")
	for _, points := range passes {
		if err := engine.Backward(ctx, func(pass *zero.Pass) error {
			sum := make([]float32, 2)
			for _, p := range points {
				sum[0], sum[1] = sum[0]-p[0], sum[1]-p[1]
			}
			pass.Count(len(points))
			return pass.Add(centre, device.Floats(sum))
		}); err != nil {
			return err
		}
	}
	result, err := engine.Step(ctx)
	if err != nil {
		return err
	}
	if group.Rank() == 0 {
		moved := make([]float32, 2)
		if err := centre.ReadMaster(ctx, moved); err != nil {
			return err
		}
		fmt.Printf("ranks %d, passes %d: norm %.2f, centre %.2f\n", group.Size(), len(passes), result.GradNorm, moved)
	}
	return engine.Close(ctx)
}
