package tokenizer

import (
	"bytes"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

const (
	window     = 64 << 10 // bytes read at a time
	maxStretch = 2 << 20  // bytes with no safe cut
)

// EncodeStream hands emit, a batch at a time, the ids that a text of any size has as a whole.
// It cuts the text only where that cannot change them, which most ends of words allow;
// more than 2 MiB with no such place is an error.
func (t *Tokenizer) EncodeStream(r io.Reader, emit func(ids []int32) error) error {
	return t.stream(r, window, emit)
}

func (t *Tokenizer) stream(r io.Reader, window int64, emit func(ids []int32) error) error {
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
			out, err := t.encode(piece{text: string(held.Next(cut)), place: place}, offset)
			if err != nil {
				return err
			}
			if err := emit(out.ids); err != nil {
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
		if t.parts(a, b) && (!t.compose || settled(string(text[at-before:at+ahead]), before, before+after)) {
			return at
		}
	}
	return 0
}

// settled reports whether composing leaves alone a text's first two characters, which end at the given offsets.
func settled(text string, first, second int) bool {
	return startsCluster(text) && startsCluster(text[first:]) && startsCluster(text[second:]) && norm.NFC.IsNormalString(text[:second])
}

// parts reports whether, composing aside, every stage treats a text cut between a and b as it does the whole.
func (t *Tokenizer) parts(a, b rune) bool {
	if !t.raw.parts(a, b) {
		return false
	}
	if t.replace && b == ' ' {
		b = blankRune
	}
	if !t.normalised.parts(a, b) {
		return false
	}
	if t.metaspace != "" && b == ' ' {
		b = blankRune
	}
	if t.pattern == nil {
		return t.partsUnsplit(a, b)
	}
	// Cut off from its left, a number would lose the space that it is given as a word of its own.
	return patternParts(a, b) && (b == ' ' || !t.digits || !t.prefixSpace)
}

// partsUnsplit reports whether no token spans a and b, in a text that no pattern splits.
func (t *Tokenizer) partsUnsplit(a, b rune) bool {
	return t.splitAtBlank && b == blankRune || t.model.parts(a, b)
}
