// Package jsonrows reads JSON objects one at a time, whether they stand on lines of their own or in one array.
package jsonrows

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
	"github.com/zeroshard/zeroshard/internal/format/plaintext"
)

// Read calls visit with each object in r, and with its text, which lasts as long as the call. r is UTF-8 with \n between
// its lines. Errors give the line.
func Read(r io.Reader, memory *memlimit.Limit, visit func(row map[string]any, text []byte) error) error {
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
