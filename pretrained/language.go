package pretrained

import (
	"context"
	"errors"
	"slices"

	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// LanguageOptions says how a language model is trained. The zero value trains all of it, with no dropout.
type LanguageOptions struct {
	// LoRA, unless it is zero, freezes the model and adds adapters. A folder that holds an adapter brings its own.
	LoRA LoRA
	// NF4 keeps the frozen linear layers under an adapter in 4 bits, as QLoRA does.
	NF4 bool
	// Freeze holds patterns of parameters to leave as they are, such as "embed_tokens" or "*.layers.1?.*".
	Freeze []string
	// Dropout is the rate wherever the architecture has dropout, and at an adapter's input. The config's rates are not used.
	Dropout float32
	// Recompute saves little for backward and computes the rest again. No bit changes.
	Recompute bool
	// Seed decides the first values of new adapters.
	Seed uint64
}

// LoRA describes low-rank adapters, each of which adds Alpha/Rank · x·Aᵀ·Bᵀ to a linear layer's output.
type LoRA struct {
	Rank int
	// Alpha is Rank if it is zero.
	Alpha float64
	// Targets names linear layers of the blocks by their last parts, such as "q_proj". Nil means all.
	Targets []string
}

// A LanguageModel is GPT-2 or one of the Llama family, with the parameter names of transformers. Its methods that take a
// tape or a tensor leave any error on the tape.
type LanguageModel struct {
	model     *language.Model
	specs     []zero.Spec
	recompute lm.Recompute
}

// OpenLanguageModel opens a folder, or else a name on the hub such as "HuggingFaceTB/SmolLM2-135M-Instruct", which it
// downloads to the cache that Python uses. Either may be a peft adapter, to train further.
func OpenLanguageModel(ctx context.Context, name string, options LanguageOptions) (*LanguageModel, error) {
	how := lm.Options{Freeze: options.Freeze, Dropout: options.Dropout, NF4: options.NF4}
	if lora := options.LoRA; lora.Rank != 0 || lora.Alpha != 0 || lora.Targets != nil {
		how.LoRA = &lm.LoRA{Rank: lora.Rank, Alpha: lora.Alpha, Targets: lora.Targets}
	}
	model, err := language.Open(ctx, language.Request{Name: name, Want: hub.AllButWeights, Options: how})
	if err != nil {
		return nil, err
	}
	if options.NF4 && model.LoRA == nil {
		return nil, errors.New("NF4 freezes the model, so it needs an adapter to train: set LoRA.Rank")
	}
	m := &LanguageModel{model, model.Specs(options.Seed), lm.Recompute{Blocks: options.Recompute, Head: options.Recompute}}
	if err = model.Fetch(ctx, nil); err == nil {
		err = model.Load(m.specs)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// Close closes the model's files, from which its engines read frozen weights for as long as they are open.
func (m *LanguageModel) Close() { m.model.Close() }

// Specs returns the parameters, with their values from the files.
func (m *LanguageModel) Specs() []zero.Spec { return slices.Clone(m.specs) }

// Width returns the length of a token's embedding, and of its hidden state.
func (m *LanguageModel) Width() int { return m.model.Config.Width() }

// MaxPositions returns the length of the longest sequence.
func (m *LanguageModel) MaxPositions() int { return m.model.Config.MaxPositions }

// Layer returns the model without its head. It takes int32 tokens [batch, seq] to their hidden states [batch, seq, width].
// Positions that [nn.Model.Padded] marks are left out, and get zeros. Its Specs are the model's, for any seed.
func (m *LanguageModel) Layer() nn.Layer {
	return nn.Layer{Specs: func(uint64) []zero.Spec { return m.Specs() }, Forward: m.model.Layer(m.recompute).Forward}
}

// Loss returns the sum of the cross-entropies at a batch's labels: give [Batch.Predicted] to [nn.BackwardOptions].Count. It
// skips what changes no loss, computes a prompt that sequences share once, and never holds a whole row of logits.
func (m *LanguageModel) Loss(bound *nn.Model, tape *ops.Tape, batch Batch) *ops.Tensor {
	return m.model.Loss(bound, tape, batch.internal(), m.recompute)
}

// Hidden returns the last hidden state of each token of a batch [tokens, width], after the final norm.
func (m *LanguageModel) Hidden(bound *nn.Model, tape *ops.Tape, batch Batch) *ops.Tensor {
	return m.model.Hidden(bound, tape, batch.internal(), m.recompute)
}

// Logits takes hidden states [..., width] to the logits of the token that follows each [..., vocabulary]. They are large, so
// first take the rows that you need.
func (m *LanguageModel) Logits(bound *nn.Model, hidden *ops.Tensor) *ops.Tensor {
	return m.model.Logits(bound, hidden)
}

// Embed returns the embeddings of some tokens [tokens, width], for [Batch].Embeddings.
func (m *LanguageModel) Embed(bound *nn.Model, tape *ops.Tape, tokens []int32) *ops.Tensor {
	return m.model.Embed(bound, tape, tokens)
}

// Save writes a folder that transformers loads, or peft if the model has LoRA, with the tokenizer and the chat template.
// It is collective, as [SaveWeights] is.
func (m *LanguageModel) Save(ctx context.Context, engine *zero.Engine, dir string) error {
	return saveFolder(ctx, engine, dir, m.model.Layout(), m.model.Description())
}

// NoLabel is the label of a position that has no loss, such as a prompt's.
const NoLabel = lm.NoLabel

// A Batch is sequences end to end, with no padding. Each attends only to itself, and has positions of its own.
type Batch struct {
	Lengths []int
	// Labels[i] is the token that should follow Tokens[i], or [NoLabel]. Only Loss needs them.
	Tokens, Labels []int32
	// Embeddings [tokens, width], unless it is nil, stands in for those of the Tokens, as inputs_embeds does in transformers.
	Embeddings *ops.Tensor
}

// Add appends a sequence, with labels for the tokens that learn marks. A nil learn marks all, and a short one none beyond its end.
func (b *Batch) Add(tokens []int32, learn []bool) {
	b.Lengths, b.Tokens = append(b.Lengths, len(tokens)), append(b.Tokens, tokens...)
	for next := 1; next <= len(tokens); next++ {
		label := int32(NoLabel)
		if next < len(tokens) && (learn == nil || next < len(learn) && learn[next]) {
			label = tokens[next]
		}
		b.Labels = append(b.Labels, label)
	}
}

// Predicted counts the positions that have a label.
func (b *Batch) Predicted() int { return b.internal().Predicted() }

func (b *Batch) internal() lm.Batch {
	return lm.Batch{Lengths: b.Lengths, Tokens: b.Tokens, Labels: b.Labels, Embeddings: b.Embeddings, Compact: true}
}
