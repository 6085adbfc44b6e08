package corpus

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"os"

	"github.com/zeroshard/zeroshard/internal/host/disk"
)

const bufferSize = 64 << 10

// A writer fills a Set.
type writer struct {
	set          *Set
	vocab        int
	rules        Rules
	window       int
	tokens, ends *bufio.Writer
	written      int64          // tokens
	sums         [2]hash.Hash32 // of the two files
}

func newWriter(o Options) (*writer, error) {
	if err := os.MkdirAll(o.Scratch, 0o750); err != nil {
		return nil, unwritable(err)
	}
	tokens, err := disk.CreateTemp(o.Scratch, ".tokens", 0)
	if err != nil {
		return nil, unwritable(err)
	}
	ends, err := disk.CreateTemp(o.Scratch, ".index", 0)
	if err != nil {
		return nil, errors.Join(unwritable(err), tokens.Close())
	}
	sums := [2]hash.Hash32{crc32.NewIEEE(), crc32.NewIEEE()}
	return &writer{
		set:    &Set{tokens: tokens, ends: ends, seq: o.Seq},
		vocab:  o.Vocab,
		rules:  o.Rules,
		window: cmp.Or(o.Window, o.Seq),
		tokens: bufio.NewWriterSize(io.MultiWriter(tokens, sums[0]), bufferSize),
		ends:   bufio.NewWriterSize(io.MultiWriter(ends, sums[1]), bufferSize),
		sums:   sums,
	}, nil
}

func unwritable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot store the tokens (%w); choose an --offload-dir that is writable and has room", err)
}

// begin counts a document or an example.
func (w *writer) begin(kind Kind) error {
	stats := &w.set.stats
	if stats.Kind = cmp.Or(stats.Kind, kind); stats.Kind != kind {
		return fmt.Errorf("%s follow %s here, but the data must be of one kind", kind, stats.Kind)
	}
	stats.Rows++
	return nil
}

// extend adds to the run of documents.
func (w *writer) extend(ids []int32) error {
	for _, id := range ids {
		if err := w.put(id, true); err != nil {
			return err
		}
	}
	return nil
}

// example adds a sample, unless none of what fits is to be learned. Nothing predicts a first token.
func (w *writer) example(ids []int32, learn []bool) error {
	stats, length := &w.set.stats, min(len(ids), w.set.seq)
	var predicted int64
	for i := 1; i < length; i++ {
		if learn[i] {
			predicted++
		}
	}
	switch {
	case predicted == 0 && length == len(ids):
		return errors.New("the example has no reply to learn")
	case predicted == 0:
		stats.Dropped++
		return nil
	case length < len(ids):
		stats.Truncated++
	}
	for i, id := range ids[:length] {
		if err := w.put(id, learn[i]); err != nil {
			return err
		}
	}
	w.set.samples++
	stats.Tokens, stats.Predicted, stats.Longest = w.written, stats.Predicted+predicted, max(stats.Longest, length)
	_, err := w.ends.Write(binary.LittleEndian.AppendUint64(w.ends.AvailableBuffer(), uint64(w.written)))
	return unwritable(err)
}

func (w *writer) put(id int32, learn bool) error {
	if id < 0 || int(id) >= w.vocab {
		return fmt.Errorf("the tokenizer gave id %d, but the model has only %d tokens: is it this model's tokenizer?", id, w.vocab)
	}
	if !learn {
		id = ^id
	}
	w.written++
	_, err := w.tokens.Write(binary.LittleEndian.AppendUint32(w.tokens.AvailableBuffer(), uint32(id)))
	return unwritable(err)
}

func (w *writer) finish() error {
	s, stats := w.set, &w.set.stats
	if stats.Kind == Documents {
		s.seq = w.window
		windows, rest := w.written/int64(s.seq), w.written%int64(s.seq)
		if stats.Tokens = w.written - rest; rest > 1 && w.rules != FirstRules { // One token alone predicts nothing.
			windows, stats.Tokens = windows+1, w.written
		}
		s.samples, stats.Longest, stats.Predicted = int(windows), int(min(int64(s.seq), stats.Tokens)), stats.Tokens-windows
	}
	switch {
	case s.samples > 0:
		err := cmp.Or(w.tokens.Flush(), w.ends.Flush())
		s.fingerprint = uint64(w.sums[0].Sum32())<<32 | uint64(w.sums[1].Sum32())
		return unwritable(err)
	case stats.Rows == 0:
		return errors.New("there are no rows")
	case stats.Kind == Documents:
		return fmt.Errorf("too few tokens for one sample: there are %d", w.written)
	default:
		return fmt.Errorf("none of the %d examples reaches its reply within %d tokens: raise --seq", stats.Rows, s.seq)
	}
}
