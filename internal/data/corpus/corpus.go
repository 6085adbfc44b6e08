// Package corpus turns users' data into samples of tokens, in memory that does not grow with the data.
//
// Documents (text files, or rows with a text field) are joined and cut into windows. An example (a prompt with its
// completion, or a conversation) stands alone. A sample is a window or an example.
package corpus

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/format/memlimit"
	"github.com/zeroshard/zeroshard/internal/model/chat"
)

// A Tokenizer turns text into ids, and adds none of its own.
type Tokenizer interface {
	// EncodeStream asks afford before each step that keeps so many bytes live.
	EncodeStream(r io.Reader, afford func(what string, bytes int64) error, emit func(ids []int32) error) error
	// Prefix returns the ids that go before each document or prompt.
	Prefix() []int32
}

// A Chat turns a conversation into ids, and says of each whether it is to be learned.
// A reply with a "weight" of 0 is not.
type Chat func(c Conversation, afford func(what string, bytes int64) error) (ids []int32, learn []bool, err error)

// ErrNoChat is in the error of [Options.Chat] for a model that has no chat template.
var ErrNoChat = chat.ErrNoTemplate

// Rules number the ways in which data has been made into samples. A run keeps those that it began with, since its
// checkpoint counts those samples.
type Rules int

const (
	// FirstRules know only the fields text, messages, prompt and completion, and take those as they are. They put the first
	// and the end token around every document, and leave out the last window if it is short.
	FirstRules Rules = 1 + iota
	// LatestRules are those of a new run. Zero means them too.
	LatestRules
)

// Options say how to make samples.
type Options struct {
	Seq    int // the most tokens in an example
	Window int // the tokens in a window of documents, or 0 for Seq
	// TextField names the field that holds a row's document. If it is empty, that is "text", and is used only in rows
	// that are not examples.
	TextField string
	// PromptField and CompletionField name an example's two fields, or are both empty.
	PromptField, CompletionField string
	Rules                        Rules
	End                          int32  // follows each document and completion
	Vocab                        int    // every id must be below it
	Scratch                      string // the directory for the tokens: 4 bytes each, and 8 for an example. It is made if need be
	Room                         int64  // the bytes of heap that reading may keep live at once, or 0 for no limit
	Tokenizer                    Tokenizer
	Chat                         func() (Chat, error)              // called once, at the first row that may need it
	Progress                     func(bytesRead, bytesTotal int64) // may be nil
}

// TooLarge is in the error for a part of the data that does not fit in [Options.Room].
type TooLarge = memlimit.TooLarge

func (o Options) validate() error {
	var faults fault.Fields
	faults.That(o.Seq >= 2, "--seq", o.Seq, "at least 2")
	faults.That(o.End >= 0 && int(o.End) < o.Vocab, "the end token", o.End, fmt.Sprintf("among the model's %d tokens", o.Vocab))
	return faults.Err()
}

// Build tokenises a file, or the files under a folder in the order of their names. It reads them to the end, so that
// any fault shows before training starts. The Set holds on to nothing in options.
func Build(ctx context.Context, path string, options Options) (*Set, error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	sources, err := list(path)
	if err != nil {
		return nil, err
	}
	w, err := newWriter(options)
	if err != nil {
		return nil, err
	}
	b := builder{Options: options, out: w, meter: meter{ctx: ctx, report: options.Progress}, memory: &memlimit.Limit{Bytes: options.Room}}
	if err := b.readAll(sources); err != nil {
		return nil, errors.Join(err, w.set.Close())
	}
	if err := w.finish(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), w.set.Close())
	}
	return w.set, nil
}
