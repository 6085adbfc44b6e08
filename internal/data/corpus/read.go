package corpus

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"

	"github.com/zeroshard/zeroshard/internal/data/corpus/rows"
	"github.com/zeroshard/zeroshard/internal/format/memlimit"
	"github.com/zeroshard/zeroshard/internal/format/plaintext"
)

// fixedCost covers the buffers, gzip's window and the tokenizer's cache of words.
const fixedCost = 4 << 20

// A builder takes files through the tokenizer to a writer.
type builder struct {
	Options
	meter  meter
	out    *writer
	chat   Chat
	noChat error // why there is none
	memory *memlimit.Limit
}

func (b *builder) readAll(sources []source) error {
	fixed := b.memory.Claim()
	if err := fixed.Resize("any data", fixedCost); err != nil {
		return err
	}
	for _, s := range sources {
		b.meter.total += s.size
	}
	for _, s := range sources {
		f, err := os.Open(s.path)
		if err != nil {
			return err
		}
		b.meter.file, b.meter.end = f, b.meter.end+s.size
		if err := errors.Join(b.read(s), f.Close()); err != nil {
			// To a parser, an interruption looks like damage.
			return cmp.Or(context.Cause(b.meter.ctx), fmt.Errorf("%s: %w", s.path, err))
		}
		b.meter.advance(s.size) // over what was passed by, such as other columns
	}
	return nil
}

func (b *builder) read(s source) error {
	if s.isParquet() {
		return rows.ReadParquet(&b.meter, s.size, b.fields(), b.memory, b.tableRow)
	}
	var r io.Reader = bufio.NewReaderSize(&b.meter, bufferSize)
	if s.gzipped {
		unzipped, err := gzip.NewReader(r)
		if err != nil {
			return fmt.Errorf("reading it as gzip: %w", err)
		}
		r = unzipped
	}
	switch r = plaintext.NewReader(r); s.extension {
	case ".txt":
		return b.document(r, false)
	case ".jsonl", ".ndjson", ".json":
		return rows.ReadJSON(r, b.memory, b.row)
	case ".csv", ".psv":
		return b.readTable(r, ',')
	case ".tsv":
		return b.readTable(r, '\t')
	}
	return b.readUnknown(bufio.NewReader(r))
}

func (b *builder) tableRow(row map[string]any) error { return b.row(row, nil) }

func (b *builder) readTable(r io.Reader, separator rune) error {
	err := rows.ReadCSV(r, separator, b.likeHeader, b.memory, b.tableRow)
	if errors.Is(err, rows.ErrNoHeader) {
		return fmt.Errorf("%w: %s", err, namingAdvice)
	}
	return err
}

var beginsWithRow = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"[^"\n]*"\s*:`)

// readUnknown takes a file for prose, though by its name it could be anything.
func (b *builder) readUnknown(r *bufio.Reader) error {
	head, err := r.Peek(r.Size())
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if beginsWithRow.Match(head) {
		return errors.New("this looks like JSON: end its name in .jsonl to train on its rows, or in .txt to train on it as it stands")
	}
	return b.document(r, false)
}

// A meter reads the files in turn. It reports progress, and stops when the context ends.
type meter struct {
	ctx              context.Context
	report           func(done, total int64)
	file             *os.File
	done, end, total int64 // end is where the file in hand ends
}

func (m *meter) Read(p []byte) (int, error)                 { return m.count(m.file.Read(p)) }
func (m *meter) ReadAt(p []byte, offset int64) (int, error) { return m.count(m.file.ReadAt(p, offset)) }

func (m *meter) count(n int, err error) (int, error) {
	if cause := context.Cause(m.ctx); cause != nil {
		return 0, cause
	}
	m.advance(int64(n))
	return n, err
}

func (m *meter) advance(n int64) {
	m.done = min(m.done+n, m.end)
	if m.report != nil {
		m.report(m.done, m.total)
	}
}
