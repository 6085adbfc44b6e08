package plan_test

import (
	"context"
	"fmt"
	"log"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/plan"
)

// A model of 70 billion parameters, on 64 machines with 8 ranks and 512 GiB each.
func Example() {
	p, err := plan.For(context.Background(), plan.Job{
		Model: "testdata/llama-70b/config.json",
		Batch: 1, Seq: 2048, Precision: device.BFloat16,
		Ranks: 512, Processes: 64, Memory: 512 << 30,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("parameters:", p.Parameters)
	fmt.Printf("a rank's state: %.1f GB\n", float64(p.Weights+p.Gradients+p.Optimizer)/1e9)
	fmt.Println("fits:", p.Fits(), "on disk:", p.Disk)
	// Output:
	// parameters: 70553706496
	// a rank's state: 2.5 GB
	// fits: true on disk: 0
}
