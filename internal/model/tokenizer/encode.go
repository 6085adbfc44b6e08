package tokenizer

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// Encode returns a text's ids, with nothing put before or after them. The text must be UTF-8.
// A long one is encoded as by EncodeStream, under the same limit.
func (t *Tokenizer) Encode(text string) (ids []int32, err error) {
	if len(text) <= window {
		out, err := t.encode(piece{text: text, place: atStart}, 0)
		return out.ids, err
	}
	err = t.EncodeStream(strings.NewReader(text), Unlimited, func(more []int32) error {
		ids = append(ids, more...)
		return nil
	})
	return ids, err
}

// EncodeWithEnds is Encode for a text of up to 2 MiB, with the offset in bytes at which each token ends.
// A token that ends within a character is taken to end with it.
func (t *Tokenizer) EncodeWithEnds(text string, afford Afford) (ids, ends []int32, err error) {
	if len(text) > maxStretch {
		return nil, nil, fmt.Errorf("the text is over the limit of %d MiB", maxStretch>>20)
	}
	results := resultCost * int64(len(text))
	affordBoth := func(what string, bytes int64) error { return afford(what, results+bytes) }
	err = t.stretches(strings.NewReader(text), window, affordBoth, func(p piece, offset int64) error {
		out, err := t.encode(p.withEnds(int(offset)), offset)
		ids, ends = append(ids, out.ids...), append(ends, out.ends...)
		return err
	})
	return ids, ends, err
}

// An encoding collects the tokens of one piece.
type encoding struct {
	*Tokenizer
	merger    *merger
	ids, ends []int32
	err       error
}

// encode runs all the stages on a piece that lies at an offset in the caller's text.
func (t *Tokenizer) encode(p piece, offset int64) (*encoding, error) {
	e := &encoding{Tokenizer: t}
	for at, r := range p.text {
		if r == utf8.RuneError && !strings.HasPrefix(p.text[at:], string(utf8.RuneError)) {
			return e, fmt.Errorf("the text is not UTF-8 at byte %d; save it as UTF-8", offset+int64(at))
		}
	}
	e.merger = t.mergers.Get().(*merger)
	if len(p.text) <= 2*window { // A longer text may leave it with large buffers.
		defer t.mergers.Put(e.merger)
	}
	t.raw.pick(p, e.emit, func(p piece) {
		t.normalised.pick(t.normalise(p), e.emit, e.splitStretch)
	})
	return e, e.err
}

func (r *rules) normalise(p piece) piece {
	if r.compose {
		p = p.composed()
	}
	if r.prepend {
		p = p.prepended(blank)
	}
	if r.replace {
		p = p.withBlanks()
	}
	return p
}

// splitStretch takes what lies between added tokens.
func (e *encoding) splitStretch(p piece) {
	if e.metaspace != "" {
		p = p.withBlanks()
		if (e.metaspace == always || e.metaspace == first && p.place == atStart) && !strings.HasPrefix(p.text, blank) {
			p = p.prepended(blank)
		}
	}
	switch {
	case e.digits:
		p.split(func(a, b rune) bool { return isDigit(a) != isDigit(b) || e.singleDigit && isDigit(a) }, e.splitWords)
	case e.pattern == nil && !e.byteLevel:
		// SentencePiece has no words. Parting its text where no merge reaches changes nothing, and lets the cache work.
		p.split(func(a, b rune) bool { return !isLetter(b) && e.canCutUnsplit(a, b) }, e.emitWord)
	default:
		e.splitWords(p)
	}
}

func (e *encoding) splitWords(p piece) {
	if e.prefixSpace && p.text[0] != ' ' {
		p = p.prepended(" ")
	}
	if e.pattern == nil {
		e.emitWord(p)
		return
	}
	// Every pattern matches at every character, so nothing lies between the matches.
	matches, err := e.pattern.FindAllStringIndex(strings.Map(knownOfSameClass, p.text), -1)
	if err != nil {
		e.err = err
	}
	for _, match := range matches {
		e.emitWord(p.slice(match[0], match[1]))
	}
}

func (e *encoding) emitWord(p piece) {
	tokens := e.merger.encode(p.text)
	e.ids = slices.Grow(e.ids, len(tokens))
	for _, token := range tokens {
		e.emit(token.id, p.slice(0, int(token.end)))
	}
}

// emit adds a token that ends where p does.
func (e *encoding) emit(id int32, p piece) {
	e.ids = append(e.ids, id)
	if p.ends != nil {
		e.ends = append(e.ends, p.ends[len(p.ends)-1])
	}
}
