package mpi_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/comm/mpi"
)

// Under mpirun -np 4, this program counts 4 ranks.
func Example() {
	world, err := mpi.Join(mpi.Options{})
	if err != nil {
		log.Fatal(err)
	}
	err = world.Run(context.Background(), func(ctx context.Context, group comm.Group) error {
		count := []float64{1}
		if err := group.Sum(ctx, count); err != nil {
			return err
		}
		if group.Rank() == 0 {
			fmt.Println("ranks:", count[0])
		}
		return nil
	})
	if err != nil {
		if world.Rank() == 0 || errors.Is(err, os.ErrDeadlineExceeded) { // Rank 0 may be the silent one.
			log.Print(err)
		}
		world.Fail(1)
		os.Exit(1)
	}
	if err := world.Close(); err != nil {
		log.Fatal(err)
	}
	// Output: ranks: 1
}
