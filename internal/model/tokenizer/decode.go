package tokenizer

import (
	"slices"
	"strings"
	"unicode"
)

// Decode returns the text of ids, added tokens included. It skips an id that has no token, and writes U+FFFD
// for bytes that are not UTF-8. SentencePiece drops a text's first space: decode a completion with its prompt.
func (t *Tokenizer) Decode(ids []int32) string {
	var out strings.Builder
	for _, id := range ids {
		out.WriteString(t.textOf(id))
	}
	text := strings.ToValidUTF8(out.String(), "\uFFFD")
	if t.strip {
		return strings.TrimPrefix(text, " ")
	}
	return text
}

func (t *Tokenizer) textOf(id int32) string {
	m := t.model
	text, added := t.added[id]
	if !added && id >= 0 && int(id) < len(m.tokens) {
		text = m.tokens[id]
	}
	switch {
	case m.byteLevel && added:
		return text
	case m.byteLevel:
		return unspell(text)
	case m.byteFallback && slices.Contains(m.bytes[:], id):
		return string([]byte{byte(slices.Index(m.bytes[:], id))})
	}
	return strings.ReplaceAll(text, blank, " ")
}

// A byte-level vocabulary spells each byte with a visible letter: its own in Latin-1,
// or else the next from U+0100 on.
var letterOf, byteOf = alphabet()

func alphabet() (letters [256]rune, bytes map[rune]byte) {
	bytes = map[rune]byte{}
	spare := rune(256)
	for b := range rune(256) {
		letters[b] = b
		if b == ' ' || !unicode.IsPrint(b) {
			letters[b] = spare
			spare++
		}
		bytes[letters[b]] = byte(b)
	}
	return letters, bytes
}

func spell(word string) string {
	var letters strings.Builder
	for i := range len(word) {
		letters.WriteRune(letterOf[word[i]])
	}
	return letters.String()
}

// unspell returns the bytes of a token, or the token itself if it is not written in the alphabet.
func unspell(token string) string {
	var bytes []byte
	for _, letter := range token {
		b, ok := byteOf[letter]
		if !ok {
			return token
		}
		bytes = append(bytes, b)
	}
	return string(bytes)
}
