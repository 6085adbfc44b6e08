// Fgm trains a text classifier on a pretrained language model, with FGM (Miyato et al., 2017): each step also learns
// from a second pass, in which the embeddings have been moved along their gradient. The reviews are model-written.
package main

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/csv"
	"flag"
	"fmt"
	"log"
	"slices"
	"strconv"
	"strings"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/pretrained"
	"github.com/zeroshard/zeroshard/zero"
)

const epochs, batchSize, classes, radius = 3, 8, 2, 1.0

//go:embed reviews.csv
var reviews string

// A job is what the ranks share.
type job struct {
	model  *pretrained.LanguageModel
	config zero.Config
	report func(step int, clean, attacked float64)
}

func main() {
	name := flag.String("model", "distilbert/distilgpt2", "a folder, or a name on the hub")
	ranks := flag.Int("ranks", 2, "1, 2, 4 or 8")
	flag.Parse()
	model, err := pretrained.OpenLanguageModel(context.Background(), *name, pretrained.LanguageOptions{})
	if err != nil {
		log.Fatal(err)
	}
	j := job{model, zero.Config{Rule: optim.NewAdamW(3e-4), Clip: clip.ByNorm(1)}, func(step int, clean, attacked float64) {
		fmt.Printf("step %d: loss %.3f, under attack %.3f\n", step, clean, attacked)
	}}
	err = comm.Run(context.Background(), *ranks, j.train)
	if model.Close(); err != nil {
		log.Fatal(err)
	}
}

func (j job) train(ctx context.Context, group comm.Group) error {
	batches, labels, err := j.read(group)
	if err != nil {
		return err
	}
	head := nn.Linear("score", j.model.Width(), classes, nn.LinearOptions{})
	specs := append(j.model.Specs(), nn.Constant("score.weight", 0, classes, j.model.Width()), nn.Constant("score.bias", 0, classes))
	engine, err := zero.New(ctx, group, specs, j.config)
	if err != nil {
		return err
	}
	defer engine.Abort()
	bound, err := nn.Bind(engine, head)
	if err != nil {
		return err
	}
	cache := ops.NewCache(engine.Device())
	defer cache.Close()

	// A pass classifies each text by the hidden state of its last token, and adds to the gradient.
	pass := func(batch pretrained.Batch, labels []int32) (float64, error) {
		tape := ops.NewTape(ctx, ops.Options{Device: engine.Device(), Allocator: cache.Allocator()})
		defer tape.Close()
		lasts, end := make([]int32, len(labels)), 0
		for i, n := range batch.Lengths {
			end += n
			lasts[i] = int32(end - 1)
		}
		loss := bound.Forward(j.model.Hidden(bound, tape, batch).TakeRows(lasts)).CrossEntropy(labels).Mean()
		if _, err := bound.Backward(loss, nn.BackwardOptions{}); err != nil {
			return 0, err
		}
		return loss.Item()
	}
	embedding := []string{specs[0].Name} // Specs are in order of use.
	for step := range epochs * len(batches) {
		batch, labels := batches[step%len(batches)], labels[step%len(batches)]
		clean, err := pass(batch, labels)
		if err := cmp.Or(err, engine.Perturb(ctx, zero.Perturbation{Radius: radius, Params: embedding})); err != nil {
			return err
		}
		attacked, err := pass(batch, labels)
		if err := cmp.Or(err, engine.Restore(ctx)); err != nil {
			return err
		}
		losses := []float64{clean / float64(group.Size()), attacked / float64(group.Size())}
		_, err = engine.Step(ctx)
		if err := cmp.Or(err, group.Sum(ctx, losses)); err != nil {
			return err
		}
		if group.Rank() == 0 {
			j.report(step+1, losses[0], losses[1])
		}
	}
	return engine.Close(ctx)
}

// read returns this rank's share of each batch.
func (j job) read(group comm.Group) (batches []pretrained.Batch, labels [][]int32, _ error) {
	tokenizer, err := j.model.Tokenizer()
	if err != nil {
		return nil, nil, err
	}
	rows, err := csv.NewReader(strings.NewReader(reviews)).ReadAll()
	for rows := range slices.Chunk(rows, batchSize) {
		var batch pretrained.Batch
		var own []int32
		for i := group.Rank(); i < len(rows); i += group.Size() {
			label, notNumber := strconv.Atoi(rows[i][0])
			tokens, notText := tokenizer.Encode(rows[i][1])
			batch.Add(tokens, nil)
			own, err = append(own, int32(label)), cmp.Or(err, notNumber, notText)
		}
		batches, labels = append(batches, batch), append(labels, own)
	}
	return batches, labels, err
}
