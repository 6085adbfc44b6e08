package tokenizer

import (
	"slices"
	"strings"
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
