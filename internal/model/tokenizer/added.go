package tokenizer

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An addedToken is found in the text as it stands, and never merged.
type addedToken struct {
	Content        string
	SingleWord     bool `json:"single_word"` // not inside a word
	LStrip, RStrip bool // it swallows the white space on that side
	Normalized     bool
	Special        bool // it is markup, and not for a reader
	id             int32
}

func checkAdded(tokens []addedToken) error {
	if at := slices.IndexFunc(tokens, func(a addedToken) bool { return len(a.Content) > maxTokenBytes }); at >= 0 {
		return fmt.Errorf("the added token %.40q is over the limit of %d bytes", tokens[at].Content, maxTokenBytes)
	}
	return nil
}

// An addedSet finds added tokens.
type addedSet struct {
	tokens  map[string]addedToken
	lengths [256][]int       // by first byte, in rising order
	touches map[[2]rune]bool // neighbours that a match may depend on
}

// anything stands for every character in an addedSet's touches.
const anything = -1

// indexAdded numbers the added tokens as tokenizers does, whatever ids the file claims: by the vocabulary, or else after it.
func (t *Tokenizer) indexAdded() {
	t.raw, t.normalised = addedSet{}, addedSet{}
	t.end, _ = t.model.id(t.config.named[endToken])
	t.added, t.size = map[int32]string{}, len(t.model.tokens)
	seen := map[string]bool{"": true}
	for _, a := range t.config.added {
		if seen[a.Content] {
			continue
		}
		seen[a.Content] = true
		var known bool
		if a.id, known = t.model.id(a.Content); !known {
			a.id = int32(t.size)
			t.size++
		}
		if a.Content == t.config.named[endToken] {
			t.end = a.id
		}
		set, text := &t.raw, a.Content
		if a.Normalized {
			set, text = &t.normalised, t.normalise(piece{text: text}).text
		}
		set.insert(text, a)
		t.added[a.id] = text
	}
}

func (s *addedSet) insert(text string, a addedToken) {
	if s.tokens == nil {
		s.tokens, s.touches = map[string]addedToken{}, map[[2]rune]bool{}
	}
	s.tokens[text] = a
	if at, found := slices.BinarySearch(s.lengths[text[0]], len(text)); !found {
		s.lengths[text[0]] = slices.Insert(s.lengths[text[0]], at, len(text))
	}
	before := rune(anything)
	for _, r := range text {
		if before != anything || a.SingleWord {
			s.touches[[2]rune{before, r}] = true
		}
		before = r
	}
	s.touches[[2]rune{before, anything}] = true
}

// canCut reports whether the same tokens are found, and none ends there, if a text is cut between a and b.
func (s *addedSet) canCut(a, b rune) bool {
	return !unicode.IsSpace(a) && !s.touches[[2]rune{a, b}] && !s.touches[[2]rune{a, anything}] && !s.touches[[2]rune{anything, b}]
}

// longest returns the longest token that text starts with, and its length, or 0.
func (s *addedSet) longest(text string) (addedToken, int) {
	for _, n := range slices.Backward(s.lengths[text[0]]) {
		if n <= len(text) {
			if a, ok := s.tokens[text[:n]]; ok {
				return a, n
			}
		}
	}
	return addedToken{}, 0
}

// pick hands each token of a piece to found, and what lies between them to rest, in order.
func (s *addedSet) pick(p piece, found func(id int32, p piece), rest func(piece)) {
	done := 0
	for at := 0; at < len(p.text) && s.tokens != nil; {
		a, n := s.longest(p.text[at:])
		from, to := at, at+n
		at += max(n, 1)
		if n == 0 || a.SingleWord && inWord(p.text[:from], p.text[to:]) {
			continue
		}
		if a.LStrip && from > done {
			from = done + len(strings.TrimRightFunc(p.text[done:from], unicode.IsSpace))
		}
		if a.RStrip {
			to = len(p.text) - len(strings.TrimLeftFunc(p.text[max(to, done):], unicode.IsSpace))
		}
		if from > done {
			rest(p.slice(done, from))
		}
		found(a.id, p.slice(from, to))
		done = to
	}
	if done < len(p.text) {
		rest(p.slice(done, len(p.text)))
	}
}

// inWord reports whether what lies between two texts touches a character of the class \w.
func inWord(before, after string) bool {
	word := []*unicode.RangeTable{unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control}
	a, _ := utf8.DecodeLastRuneInString(before)
	b, _ := utf8.DecodeRuneInString(after)
	return unicode.In(a, word...) || unicode.In(b, word...)
}
