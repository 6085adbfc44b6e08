package pretrained_test

import (
	"context"
	"fmt"
	"log"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/pretrained"
	"github.com/zeroshard/zeroshard/zero"
)

// This trains an adapter on one sequence. The folder holds a tiny model; a name on the hub does as well.
func Example() {
	ctx := context.Background()
	model, err := pretrained.OpenLanguageModel(ctx, "../internal/model/lm/testdata/llama", pretrained.LanguageOptions{LoRA: pretrained.LoRA{Rank: 4}})
	check(err)
	defer model.Close()
	engine, err := zero.New(ctx, comm.Single(), model.Specs(), zero.Config{Rule: optim.NewAdamW(0.01)})
	check(err)
	defer engine.Abort()
	bound, err := nn.Bind(engine, model.Layer())
	check(err)

	var batch pretrained.Batch
	batch.Add([]int32{3, 14, 15, 92, 65}, nil)
	for range 3 {
		tape := ops.NewTape(ctx, ops.Options{})
		sum, count := model.Loss(bound, tape, batch), batch.Predicted()
		_, err := bound.Backward(sum, nn.BackwardOptions{Count: &count})
		check(err)
		loss, err := sum.Item()
		check(err)
		tape.Close()
		_, err = engine.Step(ctx)
		check(err)
		fmt.Printf("loss %.1f\n", loss/float64(count))
	}
	// Output:
	// loss 6.1
	// loss 5.8
	// loss 5.3
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
