// Lora fine-tunes a chat model with a loop of its own, under a memory cap. Stop it at any time: the next run resumes.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/pretrained"
	"github.com/zeroshard/zeroshard/zero"
)

const epochs, batchSize, saveEvery = 4, 8, 5

func main() {
	name := flag.String("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "a folder, or a name on the hub")
	data := flag.String("data", "examples/chats/train.jsonl", "a conversation on each line")
	out := flag.String("out", "runs/lora", "the folder for the adapter and the checkpoint")
	memory := flag.Int64("memory", 256, "MiB for weights, optimizer state and activations")
	flag.Parse()
	if err := run(context.Background(), *name, *data, *out, *memory<<20, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, name, data, out string, memory int64, progress io.Writer) error {
	model, err := pretrained.OpenLanguageModel(ctx, name, pretrained.LanguageOptions{LoRA: pretrained.LoRA{Rank: 16}, Recompute: true})
	if err != nil {
		return err
	}
	defer model.Close()
	batches, err := readChats(model, data)
	if err != nil {
		return err
	}
	pool, err := offload.NewPool(offload.Budget{Host: memory, Dir: out})
	if err != nil {
		return err
	}
	defer pool.Close()
	activations := nn.NewActivations(pool, nn.ActivationSize{Working: memory / 4, Saved: memory / 4})
	defer activations.Close()

	steps, checkpoint := epochs*len(batches), filepath.Join(out, "checkpoint")
	config := zero.Config{Rule: optim.NewAdamW(1.5e-3), Schedule: optim.Linear(steps, 0), Clip: clip.ByNorm(1), Memory: pool, ChunkBytes: memory / 32}
	engine, err := zero.New(ctx, comm.Single(), model.Specs(), config)
	if err != nil {
		return err
	}
	defer engine.Abort()
	if err := engine.Load(ctx, checkpoint); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	bound, err := nn.Bind(engine, model.Layer())
	for step := engine.Steps(); step < steps && err == nil; step++ {
		batch, tape := batches[step%len(batches)], ops.NewTape(ctx, activations.Options())
		sum, count := model.Loss(bound, tape, batch), batch.Predicted()
		_, _ = bound.Backward(sum, nn.BackwardOptions{Count: &count}) // An error stays on the tape, and Item returns it.
		loss, failure := sum.Item()
		if tape.Close(); failure != nil {
			return failure
		}
		if _, err = engine.Step(ctx); err == nil && (step+1)%saveEvery == 0 {
			err = engine.SaveWith(ctx, checkpoint, zero.Extra{OmitSources: true}) // It names the frozen weights.
		}
		fmt.Fprintf(progress, "step %d: loss %.6f\n", step+1, loss/float64(count))
	}
	if err != nil {
		return err
	}
	return errors.Join(model.Save(ctx, engine, out), engine.Close(ctx))
}

// readChats returns a file's conversations in batches, with labels on the assistant's replies.
func readChats(model *pretrained.LanguageModel, path string) (batches []pretrained.Batch, _ error) {
	tokenizer, err := model.Tokenizer()
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for i, lines := 0, json.NewDecoder(file); lines.More(); i++ {
		var chat struct{ Messages []pretrained.Message }
		err := lines.Decode(&chat)
		tokens, learn, unfit := tokenizer.Chat(chat.Messages)
		if err = cmp.Or(err, unfit); err != nil {
			return nil, fmt.Errorf("%s, conversation %d: %w", path, i+1, err)
		}
		if i%batchSize == 0 {
			batches = append(batches, pretrained.Batch{})
		}
		batches[i/batchSize].Add(tokens, learn)
	}
	return batches, nil
}
