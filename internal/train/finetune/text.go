package finetune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/zeroshard/zeroshard/internal/data/corpus"
	"github.com/zeroshard/zeroshard/internal/model/chat"
	"github.com/zeroshard/zeroshard/internal/model/language"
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
func (r *Reading) settle(model *language.Model) (err error) {
	r.whole = r.Seq == 0 && r.rules != corpus.FirstRules
	r.Seq, err = model.Seq(r.Seq)
	return lowerSeq(err)
}

// A reader turns text into a model's tokens.
type reader struct {
	*tokenizer.Tokenizer
	model *language.Model
	end   int32
	now   time.Time // for a chat template that writes the date
}

func newReader(model *language.Model, rules corpus.Rules, now time.Time) (*reader, error) {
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
			return nil, language.ErrNoEnd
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

// ReadData tokenises a file or a folder as a new run of a model would. The caller must Close the set.
func ReadData(ctx context.Context, model *language.Model, path string, how Reading, resources train.Resources, progress train.Progress) (*corpus.Set, error) {
	if err := cmp.Or(checkData(path), how.settle(model)); err != nil {
		return nil, err
	}
	r, err := newReader(model, corpus.LatestRules, time.Now())
	if err != nil {
		return nil, err
	}
	return r.read(ctx, "--data", path, how, resources, progress)
}

// read tokenises a flag's data into scratch files. It is collective among the processes. The caller must Close it.
func (r *reader) read(ctx context.Context, flag, path string, how Reading, resources train.Resources, progress train.Progress) (*corpus.Set, error) {
	options := corpus.Options{
		Seq: how.Seq, Window: how.Seq, TextField: how.TextField, End: r.end, Vocab: r.model.Config.Vocab, Tokenizer: r.Tokenizer,
		Scratch: resources.OffloadDir, PromptField: how.PromptField, CompletionField: how.CompletionField, Rules: how.rules,
		Chat:     func() (corpus.Chat, error) { return r.chat(how.rules) },
		Progress: func(done, total int64) { progress.Reading(path, done, total) },
	}
	if how.whole {
		options.Seq = r.model.Config.MaxPositions
	}
	set, err := train.ReadData(ctx, resources, flag, r.model.TokenizerBytes(), language.ReadingBytes, func(room int64) (*corpus.Set, int64, error) {
		options.Room = room
		set, err := corpus.Build(ctx, path, options)
		if large, ok := errors.AsType[*corpus.TooLarge](err); ok {
			return nil, large.Needs, err
		}
		return set, 0, err
	})
	if err == nil {
		progress.Note(describe(path, set))
	}
	return set, err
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

// show tells the user which fields were read, and what the model will make of the first example.
func (r *reader) show(set *corpus.Set, progress train.Progress) error {
	if survey := set.Survey(); len(survey.Ignored) > 0 {
		progress.Note(fmt.Sprintf("Read the fields %.40q, and ignored %.40q.", survey.Used, survey.Ignored))
	} else if len(survey.Used) > 0 {
		progress.Note(fmt.Sprintf("Read the fields %.40q.", survey.Used))
	}
	if set.Stats().Kind == corpus.Documents {
		return nil
	}
	first, err := set.Batch([]int{0})
	if err != nil {
		return err
	}
	progress.Note(fmt.Sprintf("The first example, with what is learnt in «»: %q", r.marked(first)))
	return nil
}

// marked returns the text of a batch's one sample, with each long part shortened.
func (r *reader) marked(b corpus.Batch) string {
	const kept = 120 // characters at each end of a part
	learnt := func(i int) bool { return i > 0 && b.Labels[i-1] != corpus.NoLabel }
	var text strings.Builder
	for lo, hi := 0, 1; hi <= len(b.Tokens); hi++ {
		if hi < len(b.Tokens) && learnt(hi) == learnt(lo) {
			continue
		}
		part := []rune(r.Decode(b.Tokens[lo:hi]))
		if len(part) > 2*kept {
			part = slices.Concat(part[:kept], []rune("…"), part[len(part)-kept:])
		}
		if learnt(lo) {
			fmt.Fprintf(&text, "«%s»", string(part))
		} else {
			text.WriteString(string(part))
		}
		lo = hi
	}
	return text.String()
}
