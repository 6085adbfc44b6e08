// Package rows reads JSON, CSV and Parquet a row at a time, each as the map that encoding/json makes of an object.
package rows

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
	"github.com/zeroshard/zeroshard/internal/format/plaintext"
)

// ReadJSON calls visit with each object in r, on a line of its own or in one array, and with its text, which lasts as
// long as the call. r is UTF-8 with \n between its lines. Errors give the line.
func ReadJSON(r io.Reader, memory *memlimit.Limit, visit func(row map[string]any, text []byte) error) error {
	s := scanner{in: bufio.NewReader(r), line: 1, claim: memory.Claim()}
	defer s.claim.Release()
	for at := start; ; {
		c, _, err := s.in.ReadRune()
		switch {
		case errors.Is(err, io.EOF) && at.inArray():
			return fmt.Errorf("line %d: the file ends before its array does: is it cut short?", s.line)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case c == '\n':
			s.line++
			continue
		case c == ' ' || c == '\t' || c == plaintext.BOM:
			continue
		}
		next, ok := grammar[at].next[c]
		if !ok {
			return fmt.Errorf("line %d: found %q, but expected %s", s.line, c, grammar[at].want)
		}
		if at = next; c == '{' {
			if err := s.row(visit); err != nil {
				return err
			}
		}
	}
}

// A place is where the reader stands between rows.
type place int

const (
	start place = iota
	afterLine
	beforeElement
	afterElement
	afterArray
)

func (p place) inArray() bool { return p == beforeElement || p == afterElement }

const aRow = `a JSON object, such as {"text": "..."}`

var grammar = [...]struct {
	next map[rune]place
	want string
}{
	start:         {map[rune]place{'{': afterLine, '[': beforeElement}, aRow},
	afterLine:     {map[rune]place{'{': afterLine}, aRow},
	beforeElement: {map[rune]place{'{': afterElement, ']': afterArray}, aRow},
	afterElement:  {map[rune]place{',': beforeElement, ']': afterArray}, "a comma or the end of the array"},
	afterArray:    {nil, "nothing after the array"},
}

// The limits on one row. Decoded, a value takes tens of bytes however short its text, so values have their own.
const (
	maxBytes  = 8 << 20 // in CSV too, and in each field of Parquet
	maxValues = 1 << 19
	maxDepth  = 64
)

// The most heap that decoding takes, beside the bytes of strings.
const (
	valueCost  = 128
	objectCost = 384
)

// JSONCost returns the most heap that decoding some JSON takes.
func JSONCost(text []byte) int64 {
	count := func(mark string) int64 { return int64(bytes.Count(text, []byte(mark))) }
	return 3*int64(len(text)) + (count(",")+count("[")+count("{"))*valueCost + count("{")*objectCost
}

type scanner struct {
	in              *bufio.Reader
	line            int
	text            []byte // of the row in hand
	values, objects int64  // in it
	claim           memlimit.Claim
}

// row decodes and visits the object whose opening brace has just been read.
func (s *scanner) row(visit func(map[string]any, []byte) error) error {
	unfinished, err := s.collect()
	if err != nil {
		return err
	}
	var row map[string]any
	if unfinished == "" {
		row, err = s.decode()
	} else {
		err = errors.New(unfinished)
		// A lost quote or brace makes a row swallow the next ones, and is then the better explanation.
		if early := json.NewDecoder(bytes.NewReader(s.text)).Decode(new(json.RawMessage)); !errors.Is(early, io.ErrUnexpectedEOF) {
			err = early
		}
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		err = fmt.Errorf("not valid JSON at byte %d of the row: %w", syntax.Offset, err)
	}
	if err == nil {
		err = visit(row, s.text)
	}
	if err != nil {
		return fmt.Errorf("line %d: %w", s.line, err)
	}
	s.line += bytes.Count(s.text, []byte("\n"))
	return nil
}

// decode claims memory for the row, whose text alone is small enough for any.
func (s *scanner) decode() (row map[string]any, err error) {
	length := int64(len(s.text))
	kept := int64(cap(s.text)) + length + s.values*valueCost + s.objects*objectCost
	if err := s.claim.Resize("the row", kept+length); err != nil { // a string with escapes is copied twice
		return nil, err
	}
	if err := json.Unmarshal(s.text, &row); err != nil {
		return nil, err
	}
	return row, s.claim.Resize("the row", kept)
}

// collect reads the row's text up to its closing brace, or else says why it stopped short.
func (s *scanner) collect() (unfinished string, err error) {
	s.text, s.values, s.objects = append(s.text[:0], '{'), 0, 1
	var quoted, escaped bool
	for depth := 1; depth > 0; {
		c, err := s.in.ReadByte()
		if errors.Is(err, io.EOF) {
			return "the file ends before the row does: is it cut short?", nil
		} else if err != nil {
			return "", err
		}
		s.text = append(s.text, c)
		switch {
		case escaped:
			escaped = false
		case c == '"':
			quoted = !quoted
		case quoted:
			escaped = c == '\\'
		case c == '{':
			s.objects++
			fallthrough
		case c == '[':
			depth++
			s.values++
		case c == '}' || c == ']':
			depth--
		case c == ',':
			s.values++
		}
		switch {
		case len(s.text) > maxBytes:
			return fmt.Sprintf("the row is longer than %d MiB: split it, or give its text as a .txt file", maxBytes>>20), nil
		case s.values > maxValues:
			return fmt.Sprintf("the row holds more than %d values", maxValues), nil
		case depth > maxDepth:
			return fmt.Sprintf("the row is nested more than %d deep", maxDepth), nil
		}
	}
	return "", nil
}
