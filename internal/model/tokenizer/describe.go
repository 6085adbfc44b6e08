package tokenizer

import (
	"cmp"
	"slices"
)

// A Description is a tokenizer as plain data, for writing it in another program's format.
type Description struct {
	Tokens []Token // by id
	Merges []Merge // the first is made first

	NFC bool // a text's accents are composed

	// A text is split into words by these.
	Pattern      Pattern
	Digits       bool // are parted from other characters before that
	SingleDigits bool // and from each other
	SplitAtBlank bool
	WholeWords   bool // one that is in the vocabulary needs no merging

	ByteLevel   bool // tokens are spelt in GPT-2's alphabet
	PrefixSpace bool // a space goes before a byte-level text

	Blanks       bool // spaces are spelt as in SentencePiece
	Prepend      Prepend
	ByteFallback bool
}

// A Pattern names the regular expression that splits a text, or is empty for none.
type Pattern string

// The patterns.
const (
	GPT2   Pattern = "GPT-2"
	Llama3 Pattern = "Llama 3"
	Qwen2  Pattern = "Qwen2"
)

// Prepend says which stretches of text, between added tokens, get a blank before them.
type Prepend int

// The choices of Prepend.
const (
	ToNone     Prepend = iota
	ToFirst            // one at the very start, unless it has a blank
	ToUnspaced         // each that has none
	ToAll
)

// A Token is an entry of the vocabulary. Its Text is empty if no token has that id.
type Token struct {
	Text string
	Kind Kind
	// Conditional says that an added token swallows the white space beside it, or is found only at the edge of a word.
	Conditional bool
}

// A Kind is a token's part in encoding and decoding.
type Kind int

// The kinds of token.
const (
	Normal  Kind = iota
	Byte         // of the fallback
	Added        // found in the text as it stands
	Special      // added, and not shown to a reader
	Unknown      // special, and stands for what has no other token
)

// A Merge makes a token of two, by their ids.
type Merge struct{ Left, Right, Made int32 }

// Describe returns all that decides a text's ids.
func (t *Tokenizer) Describe() Description {
	d := Description{
		Tokens: t.tokens(), Merges: t.model.inOrder(), NFC: t.compose,
		Digits: t.digits, SingleDigits: t.digits && t.singleDigit, SplitAtBlank: t.splitAtBlank, WholeWords: t.model.wholeWords,
		ByteLevel: t.byteLevel, PrefixSpace: t.prefixSpace,
		Blanks: t.replace || t.metaspace != "", Prepend: map[string]Prepend{first: ToFirst, always: ToUnspaced}[t.metaspace],
		ByteFallback: t.model.byteFallback,
	}
	if t.prepend {
		d.Prepend = ToAll
	}
	if t.pattern != nil {
		d.Pattern = map[string]Pattern{gpt2Pattern: GPT2, llama3Pattern: Llama3, qwen2Pattern: Qwen2}[t.pattern.String()]
	}
	return d
}

func (t *Tokenizer) tokens() []Token {
	m, tokens := t.model, make([]Token, t.size)
	for id, text := range m.tokens {
		tokens[id].Text = text
	}
	if m.byteFallback {
		for _, id := range m.bytes {
			tokens[id].Kind = Byte
		}
	}
	special := map[string]bool{} // Any of the files may say so.
	for _, a := range t.config.added {
		special[a.Content] = special[a.Content] || a.Special
	}
	for _, set := range []addedSet{t.raw, t.normalised} {
		for _, a := range set.tokens {
			kind := Added
			switch {
			case a.id == m.unknown:
				kind = Unknown
			case special[a.Content]:
				kind = Special
			}
			text := a.Content
			if a.Normalized && t.compose {
				text = piece{text: text}.composed().text
			}
			tokens[a.id] = Token{text, kind, a.LStrip || a.RStrip || a.SingleWord || a.Normalized && t.prepend}
		}
	}
	return tokens
}

// inOrder returns the merges that count, by rank.
func (m *model) inOrder() []Merge {
	kept := slices.CompactFunc(slices.Clone(m.merges), func(a, b merge) bool { return a.left == b.left && a.right == b.right })
	slices.SortFunc(kept, func(a, b merge) int { return cmp.Compare(a.rank, b.rank) })
	merges := make([]Merge, len(kept))
	for i, each := range kept {
		merges[i] = Merge{each.left, each.right, each.id}
	}
	return merges
}
