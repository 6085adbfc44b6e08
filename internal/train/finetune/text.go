package finetune

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/zeroshard/zeroshard/internal/data/corpus"
	"github.com/zeroshard/zeroshard/internal/model/chat"
	"github.com/zeroshard/zeroshard/internal/model/pretrained"
	"github.com/zeroshard/zeroshard/internal/model/tokenizer"
	"github.com/zeroshard/zeroshard/internal/train"
)

// Reading are the flags of the same names that say how data becomes samples.
type Reading struct {
	Seq             int    `json:"seq"` // 0 for the default
	TextField       string `json:"text_field"`
	PromptField     string `json:"prompt_field,omitempty"`
	CompletionField string `json:"completion_field,omitempty"`

	rules corpus.Rules // 0 for the latest
	whole bool         // Seq is for windows alone, and examples are as long as the model takes
}

// settle gives Seq its default.
func (r *Reading) settle(model *pretrained.Model) (err error) {
	r.whole = r.Seq == 0 && r.rules != corpus.FirstRules
	r.Seq, err = model.Seq(r.Seq)
	return lowerSeq(err)
}

// passRows returns how many rows of a batch to take in a pass, if the longest has so many tokens.
func (r Reading) passRows(batch, longest int) int {
	if r.whole {
		return pretrained.PassRows(batch, longest)
	}
	return batch
}

// A reader turns text into a model's tokens.
type reader struct {
	*tokenizer.Tokenizer
	model *pretrained.Model
	end   int32
	now   time.Time // for a chat template that writes the date
}

func newReader(model *pretrained.Model, rules corpus.Rules, now time.Time) (*reader, error) {
	load := tokenizer.LoadAsTransformers
	if rules == corpus.FirstRules {
		load = tokenizer.Load
	}
	t, err := load(model.TextDir())
	if err != nil {
		return nil, err
	}
	end, named := t.End()
	if !named {
		if len(model.Config.EndTokens) == 0 {
			return nil, errors.New("the model has no end token; set eos_token in its tokenizer_config.json, or eos_token_id in its config.json")
		}
		end = model.Config.EndTokens[0]
	}
	return &reader{t, model, end, now}, nil
}

func (r *reader) template() (*chat.Template, error) {
	template, err := chat.Load(r.model.TextDir(), r.Tokenizer)
	if err != nil {
		return nil, err
	}
	return template.At(r.now), nil
}

// chat returns what encodes a conversation, and refuses one of which the template would leave a part out.
func (r *reader) chat(rules corpus.Rules) (corpus.Chat, error) {
	template, err := r.template()
	if err != nil {
		return nil, err
	}
	return func(c corpus.Conversation, afford tokenizer.Afford) ([]int32, []bool, error) {
		t := template
		if c.Tools != nil {
			t = t.WithTools(c.Tools)
		}
		ids, learn, err := t.Encode(c.Messages, afford)
		if err == nil && rules != corpus.FirstRules {
			err = t.Dropped(c.Messages)
		}
		return ids, learn, err
	}, nil
}

// checkData finds a mistyped path before a model is downloaded for nothing.
func checkData(paths ...string) error {
	for _, path := range paths {
		if _, err := os.Stat(path); path != "" && errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("there is no file or folder %s; check the path of the data", path)
		}
	}
	return nil
}

// read tokenises a flag's data into scratch files. It is collective among the processes. The caller must Close it.
func (r *reader) read(ctx context.Context, flag, path string, how Reading, resources train.Resources, progress Progress) (*corpus.Set, error) {
	budget, err := resources.Budget()
	if err != nil {
		return nil, err
	}
	taken := resources.Idle() + r.model.TokenizerBytes()
	longest := how.Seq
	if how.whole {
		longest = r.model.Config.MaxPositions
	}
	set, err := corpus.Build(ctx, path, corpus.Options{
		Seq: longest, Window: how.Seq, TextField: how.TextField, End: r.end, Vocab: r.model.Config.Vocab, Tokenizer: r.Tokenizer,
		Scratch: resources.OffloadDir, Room: max(budget.Host-taken, pretrained.ReadingBytes),
		PromptField: how.PromptField, CompletionField: how.CompletionField, Rules: how.rules,
		Chat:     func() (corpus.Chat, error) { return r.chat(how.rules) },
		Progress: func(done, total int64) { progress.Reading(path, done, total) },
	})
	if large, ok := errors.AsType[*corpus.TooLarge](err); ok {
		return nil, fmt.Errorf("%w; raise --memory to %dMiB", err, (taken+large.Needs)>>20+1)
	}
	if err != nil {
		return nil, err
	}
	if err := resources.AgreeOn(ctx, flag, set); err != nil {
		return nil, errors.Join(err, set.Close())
	}
	progress.Note(describe(path, set))
	return set, nil
}

func describe(path string, set *corpus.Set) string {
	s := set.Stats()
	one := map[corpus.Kind]string{corpus.Documents: "document", corpus.Completions: "prompt with its completion", corpus.Conversations: "conversation"}
	samples, rows := english.PluralWord(set.Len(), "sample", ""), english.PluralWord(int(s.Rows), one[s.Kind], string(s.Kind))
	text := fmt.Sprintf("%s: %d %s with %d tokens, from %d %s.", path, set.Len(), samples, s.Tokens, s.Rows, rows)
	if s.Truncated+s.Dropped > 0 {
		text += fmt.Sprintf(" Longer than --seq %d: %d truncated, and %d left out with no reply remaining.", set.Seq(), s.Truncated, s.Dropped)
	}
	return text
}
