package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// A piece is a stretch of text on its way through the stages.
type piece struct {
	text string
	// ends holds, for each byte, where the character that it came from ends in the caller's text.
	// It is nil unless the caller asked.
	ends []int32
	// place says what comes before.
	place place
}

type place int

const (
	afterToken place = iota // an added one
	atStart                 // of the whole text
	afterCut                // more of the same stretch, so nothing may be put before this piece
)

func (p piece) slice(from, to int) piece {
	p.text = p.text[from:to]
	if p.ends != nil {
		p.ends = p.ends[from:to]
	}
	if from > 0 {
		p.place = afterToken
	}
	return p
}

// withEnds starts to track the ends of a piece that lies at an offset in the caller's text.
func (p piece) withEnds(offset int) piece {
	p.ends = make([]int32, len(p.text))
	for at, end := len(p.text)-1, len(p.text); at >= 0; at-- {
		if p.ends[at] = int32(offset + end); utf8.RuneStart(p.text[at]) {
			end = at
		}
	}
	return p
}

// A rewriter builds a piece out of another.
type rewriter struct {
	source piece
	text   strings.Builder
	ends   []int32
}

func (w *rewriter) keep(from, to int) {
	kept := w.source.slice(from, to)
	w.text.WriteString(kept.text)
	w.ends = append(w.ends, kept.ends...)
}

// put writes text that stands for the source's character at an offset.
func (w *rewriter) put(text string, at int) {
	w.text.WriteString(text)
	if w.source.ends != nil {
		for range len(text) {
			w.ends = append(w.ends, w.source.ends[at])
		}
	}
}

func (w *rewriter) piece() piece { return piece{w.text.String(), w.ends, w.source.place} }

func (p piece) prepended(text string) piece {
	if p.text == "" || p.place == afterCut {
		return p
	}
	w := rewriter{source: p}
	w.put(text, 0)
	w.keep(0, len(p.text))
	return w.piece()
}

func (p piece) withBlanks() piece {
	w, from := rewriter{source: p}, 0
	for at := range len(p.text) {
		if p.text[at] == ' ' {
			w.keep(from, at)
			w.put(blank, at)
			from = at + 1
		}
	}
	w.keep(from, len(p.text))
	return w.piece()
}

// split yields the parts of a piece, cut between any two characters that are apart.
func (p piece) split(apart func(a, b rune) bool, yield func(piece)) {
	from, a := 0, utf8.RuneError
	for at, b := range p.text {
		if at > 0 && apart(a, b) {
			yield(p.slice(from, at))
			from = at
		}
		a = b
	}
	yield(p.slice(from, len(p.text)))
}
