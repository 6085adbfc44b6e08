package finetune

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/train"
)

// readPrompt encodes the prompt, if there is one, and finds the tokens that end its completion.
func (e *evaluator) readPrompt() (err error) {
	var closing []int32
	switch {
	case e.Prompt == "":
		return nil
	case e.Chat:
		template, err := e.reader.template()
		if err != nil {
			return err
		}
		messages := []map[string]any{{"role": "user", "content": e.Prompt}}
		if e.System != "" {
			messages = slices.Insert(messages, 0, map[string]any{"role": "system", "content": e.System})
		}
		if e.prompt, err = template.Prompt(messages); err != nil {
			return err
		}
		if err := template.Dropped(messages); e.System != "" && err != nil {
			return fmt.Errorf("--system: %w", err)
		}
		_, closing, _ = template.Frame() // The other tokens serve a template that can only prompt.
	default:
		if e.prompt, err = e.reader.Encode(e.Prompt); err != nil {
			return fmt.Errorf("--prompt: %w", err)
		}
		e.prompt = slices.Concat(e.reader.Prefix(), e.prompt)
	}
	if most := e.model.Config.MaxPositions; len(e.prompt) > most {
		return fmt.Errorf("--prompt has %d tokens, and the model takes %d; shorten it", len(e.prompt), most)
	}
	if len(e.prompt) == 0 {
		return errors.New("--prompt has no tokens")
	}
	e.stops, err = e.model.StopTokens(e.reader.Tokenizer, closing)
	return err
}

// complete continues the prompt until the model ends its text or its turn, or there is no room for more.
func (e *evaluator) complete(ctx context.Context, w train.Worker) error {
	cache := lm.NewCache(e.longest(), w.Tape)
	defer cache.Close()
	tokens, draws := slices.Clone(e.prompt), random.New(e.Seed, "sampling")
	// A token may decode differently at the start of a text, so the prompt is decoded with the rest.
	said := len(e.reader.Decode(tokens))
	for e.Say(""); len(tokens) <= e.longest(); {
		logits, err := e.model.Next(ctx, w.Engine, w.Tape, cache, tokens[cache.Len():])
		if err != nil {
			return err
		}
		next, err := sample(logits, e.Temperature, draws.Bits(uint64(len(tokens))))
		if err != nil {
			return err
		}
		if slices.Contains(e.stops, next) {
			break
		}
		tokens = append(tokens, next)
		if text := strings.TrimRight(e.reader.Decode(tokens), "\uFFFD"); len(text) > said { // A character may take several tokens.
			e.Say(text[said:])
			said = len(text)
		}
	}
	e.Say(e.reader.Decode(tokens)[said:])
	return nil
}

// sample draws a token from softmax(logits/temperature), by some random bits. At a temperature of 0 it returns the
// likeliest, and of equals the first.
func sample(logits []float32, temperature float64, bits uint64) (int32, error) {
	greatest := slices.Max(logits)
	if math.IsNaN(float64(greatest)) || math.IsInf(float64(greatest), 0) {
		return 0, errors.New("the model's logits are not numbers: its values overflow")
	}
	if temperature == 0 {
		return int32(slices.Index(logits, greatest)), nil
	}
	sums, sum := make([]float64, len(logits)), 0.0
	for token, logit := range logits {
		sum += math.Exp(float64(logit-greatest) / temperature)
		sums[token] = sum
	}
	token, _ := slices.BinarySearch(sums, sum*float64(bits>>11+1)/(1<<53))
	return int32(token), nil
}
