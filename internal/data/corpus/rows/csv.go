package rows

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
	"github.com/zeroshard/zeroshard/internal/format/plaintext"
)

const (
	headBytes     = 64 << 10 // in which the header must lie
	maxTitleLines = 20
	separators    = ",;\t|"
)

// The most heap that a row takes for each of its bytes, and for each of its cells.
const byteCost, cellCost = 4, 128

// ReadCSV calls visit with each row of a table, as a spreadsheet saves it in CSV or TSV. r is UTF-8 with \n between its
// lines. An empty cell is nil, and an empty row is skipped. Errors give the line.
//
// The header is the first line whose names, with any usual separator, get the highest score above 0. What lies above is a title.
// With only one name in it, the separator is the one given.
func ReadCSV(r io.Reader, separator rune, score func(names []string) int, memory *memlimit.Limit, visit func(row map[string]any) error) error {
	in := bufio.NewReaderSize(r, headBytes)
	head, err := in.Peek(headBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	h, err := findHeader(string(head), separator, score)
	if err != nil {
		return err
	}
	_, _ = in.Discard(h.end) // They have been peeked at.
	limited := &limiter{Reader: in, separator: h.separator, claim: memory.Claim()}
	defer limited.claim.Release()
	table := csv.NewReader(limited)
	table.Comma, table.FieldsPerRecord, table.TrimLeadingSpace = h.separator, -1, h.spaced
	for line := h.line + 1; ; limited.bytes, limited.cost = 0, 0 {
		cells, err := table.Read()
		if parse, ok := errors.AsType[*csv.ParseError](err); ok {
			line, err = h.line+parse.StartLine, fmt.Errorf("%w: save the table as CSV, which quotes such cells", parse.Err)
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if len(cells) > 0 {
			first, _ := table.FieldPos(0)
			line = h.line + first
		}
		if err == nil {
			err = h.visit(cells, visit)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
}

type header struct {
	names     []string
	separator rune
	spaced    bool // a space follows each separator
	line, end int  // its number, and the offset of what follows
}

func findHeader(head string, usual rune, score func([]string) int) (h header, err error) {
	number, end, best := 0, 0, 0
	for line := range strings.Lines(head) {
		if number, end = number+1, end+len(line); number > maxTitleLines {
			break
		}
		for _, separator := range string(usual) + separators {
			reader := csv.NewReader(strings.NewReader(line))
			reader.Comma, reader.TrimLeadingSpace = separator, separator != '\t'
			names, err := reader.Read()
			if s := score(names); err == nil && (s > best || s == best && number == h.line && len(names) > len(h.names)) {
				spaced := reader.TrimLeadingSpace && strings.Contains(line, string(separator)+" ")
				h, best = header{names, separator, spaced, number, end}, s
			}
		}
	}
	if best > 0 {
		return h, nil
	}
	first, _, _ := strings.Cut(head, "\n")
	return h, fmt.Errorf("%w in the first %d lines, which begin %.80q", ErrNoHeader, maxTitleLines, first)
}

// ErrNoHeader is in the error for a table in which no line has known names.
var ErrNoHeader = errors.New("no header names the columns to learn from")

func (h header) visit(cells []string, visit func(map[string]any) error) error {
	filled := func(cell string) bool { return strings.TrimSpace(cell) != "" }
	repeats := func(cell, name string) bool {
		return strings.EqualFold(strings.TrimPrefix(cell, string(plaintext.BOM)), name)
	}
	if !slices.ContainsFunc(cells, filled) || slices.EqualFunc(cells, h.names, repeats) { // Joining files repeats the header.
		return nil
	}
	if slices.ContainsFunc(cells, h.swallowsRows) {
		return errors.New("a cell starts with a quote, and the lines up to the next one look like rows: save the table as CSV, which quotes such cells")
	}
	named := len(h.names)
	for named > 0 && h.names[named-1] == "" {
		named--
	}
	if len(cells) > named && slices.ContainsFunc(cells[named:], filled) {
		return fmt.Errorf("the row has %d cells, and the header %d: put quotes around a cell that has %q in it", len(cells), named, h.separator)
	}
	row := map[string]any{}
	for i, name := range h.names {
		if _, twice := row[name]; twice && name != "" {
			return fmt.Errorf("two columns are named %q: rename one", name)
		}
		if row[name] = nil; i < len(cells) && cells[i] != "" {
			row[name] = cells[i]
		}
	}
	delete(row, "") // such as pandas' column of row numbers
	return visit(row)
}

// swallowsRows reports whether a cell may have come from tab-separated text in which quotes mean nothing.
func (h header) swallowsRows(cell string) bool {
	unlikeRow := func(line string) bool {
		return strings.Count(line, "\t") != len(h.names)-1 || strings.HasPrefix(line, "\t")
	}
	_, rest, _ := strings.Cut(cell, "\n")
	return h.separator == '\t' && strings.Contains(rest, "\t") && !slices.ContainsFunc(strings.Split(rest, "\n"), unlikeRow)
}

// A limiter claims memory for the row in hand as it is read.
type limiter struct {
	io.Reader
	separator   rune
	claim       memlimit.Claim
	bytes, cost int64
}

func (l *limiter) Read(p []byte) (int, error) {
	n, err := l.Reader.Read(p)
	l.bytes += int64(n)
	l.cost += int64(n*byteCost + bytes.Count(p[:n], []byte(string(l.separator)))*cellCost)
	if l.bytes > maxBytes {
		return 0, fmt.Errorf("the row is longer than %d MiB: is a quote left open?", maxBytes>>20)
	}
	if l.claim.Resize("the row", l.cost) != nil {
		return 0, l.claim.Resize("the row", 2*l.cost) // It may be far from its end, so ask for plenty.
	}
	return n, err
}
