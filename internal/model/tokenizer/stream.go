package tokenizer

import (
	"bytes"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

const (
	window     = 16 << 10 // bytes read at a time
	maxStretch = 2 << 20  // bytes with no safe cut
)

// The most heap that is live for each byte of text.
const (
	stretchCost = 128 // while a stretch between cuts is encoded
	resultCost  = 16  // for an id and an end, in slices that grow
)

// An Afford is asked before a step that keeps up to so many bytes live. Its error, which may start with what, stops it.
type Afford = func(what string, bytes int64) error

// Unlimited affords anything.
func Unlimited(string, int64) error { return nil }

// EncodeStream hands emit, a batch at a time, the ids that a text of any size has as a whole.
// It cuts the text only where that cannot change them, which most ends of words allow;
// more than 2 MiB with no such place is an error.
func (t *Tokenizer) EncodeStream(r io.Reader, afford Afford, emit func(ids []int32) error) error {
	return t.stream(r, window, afford, emit)
}

func (t *Tokenizer) stream(r io.Reader, window int64, afford Afford, emit func(ids []int32) error) error {
	return t.stretches(r, window, afford, func(p piece, offset int64) error {
		out, err := t.encode(p, offset)
		if err != nil {
			return err
		}
		return emit(out.ids)
	})
}

// stretches cuts a text into pieces that can be encoded apart.
func (t *Tokenizer) stretches(r io.Reader, window int64, afford Afford, visit func(p piece, offset int64) error) error {
	var held bytes.Buffer
	for offset, place := int64(0), atStart; ; {
		searched := held.Len()
		n, err := held.ReadFrom(io.LimitReader(r, window))
		if err != nil {
			return err
		}
		last, cut := n < window, held.Len()
		if !last {
			cut = t.lastCut(held.Bytes(), searched)
		}
		if cut > 0 {
			what := "the text"
			if int64(cut) > 2*window {
				what = fmt.Sprintf("from byte %d, text that runs for %d KiB with no end of a word", offset, cut>>10)
			}
			if err := afford(what, stretchCost*int64(cut)); err != nil {
				return err
			}
			if err := visit(piece{text: string(held.Next(cut)), place: place}, offset); err != nil {
				return err
			}
			offset, place = offset+int64(cut), afterCut
		}
		if last {
			return nil
		}
		if held.Len() > maxStretch {
			return fmt.Errorf("from byte %d, the text runs for over %d MiB with no end of a word; check that it is text", offset, maxStretch>>20)
		}
	}
}

// lastCut returns the last place where text may be cut, or 0. Its first bytes have been searched before.
func (t *Tokenizer) lastCut(text []byte, searched int) int {
	const ahead = 2 * utf8.UTFMax
	for at := len(text) - ahead; at > max(searched-ahead, 0); at-- {
		if !utf8.RuneStart(text[at]) {
			continue
		}
		a, before := utf8.DecodeLastRune(text[:at])
		b, after := utf8.DecodeRune(text[at:])
		if t.canCut(a, b) && (!t.compose || settled(string(text[at-before:at+ahead]), before, before+after)) {
			return at
		}
	}
	return 0
}

// settled reports whether composing leaves alone a text's first two characters, which end at the given offsets.
func settled(text string, first, second int) bool {
	return startsCluster(text) && startsCluster(text[first:]) && startsCluster(text[second:]) && norm.NFC.IsNormalString(text[:second])
}

// canCut reports whether, composing aside, every stage treats a text cut between a and b as it does the whole.
func (t *Tokenizer) canCut(a, b rune) bool {
	if !t.raw.canCut(a, b) {
		return false
	}
	if t.replace && b == ' ' {
		b = blankRune
	}
	if !t.normalised.canCut(a, b) {
		return false
	}
	if t.metaspace != "" && b == ' ' {
		b = blankRune
	}
	if t.pattern == nil {
		return t.canCutUnsplit(a, b)
	}
	// Cut off from its left, a number would lose the space that it is given as a word of its own.
	return patternCanCut(a, b) && (b == ' ' || !t.digits || !t.prefixSpace)
}

// canCutUnsplit reports whether no token spans a and b, in a text that no pattern splits.
func (t *Tokenizer) canCutUnsplit(a, b rune) bool {
	return t.splitAtBlank && b == blankRune || t.model.canCut(a, b)
}
