package tokenizer

import (
	"fmt"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// The patterns that split a text into words. Others are refused: the dialects of regular
// expressions differ in silence, and patternCanCut is true of these alone.
const (
	gpt2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llama3Pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwen2Pattern  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

func compile(pattern string) (*regexp2.Regexp, error) {
	if !slices.Contains([]string{gpt2Pattern, llama3Pattern, qwen2Pattern}, pattern) {
		return nil, fmt.Errorf("with the pattern %#.200q, only with those of GPT-2, Llama 3 and Qwen2", pattern)
	}
	return regexp2.Compile(pattern)
}

// patternCanCut reports whether every pattern ends a word between a and b, and splits each side
// as it would alone. None looks behind, and only white space looks ahead. In a word, only letters
// follow a letter, only numbers follow a number, and a space follows nothing but white space.
func patternCanCut(a, b rune) bool {
	return isLetter(a) && !isLetter(b) || isNumber(a) && !isNumber(b) || !unicode.IsSpace(a) && b == ' '
}

// Go knows Unicode 15. The patterns of tokenizers 0.23 know Unicode 16, and its Digits knows 17.
var (
	letters16 = spans{
		{0x1C89, 0x1C8A}, {0xA7CB, 0xA7CD}, {0xA7DA, 0xA7DC}, {0x105C0, 0x105F3}, {0x10D4A, 0x10D65}, {0x10D6F, 0x10D85},
		{0x10EC2, 0x10EC4}, {0x11380, 0x11389}, {0x1138B, 0x1138B}, {0x1138E, 0x1138E}, {0x11390, 0x113B5}, {0x113B7, 0x113B7},
		{0x113D1, 0x113D1}, {0x113D3, 0x113D3}, {0x11BC0, 0x11BE0}, {0x13460, 0x143FA}, {0x16100, 0x1611D}, {0x16D40, 0x16D6C},
		{0x18CFF, 0x18CFF}, {0x1E5D0, 0x1E5ED}, {0x1E5F0, 0x1E5F0}, {0x2EBF0, 0x2EE5D},
	}
	numbers16 = spans{
		{0x10D40, 0x10D49}, {0x116D0, 0x116E3}, {0x11BF0, 0x11BF9}, {0x16130, 0x16139}, {0x16D70, 0x16D79}, {0x1CCF0, 0x1CCF9},
		{0x1E5F1, 0x1E5FA},
	}
	numbers17 = spans{{0x11DE0, 0x11DE9}, {0x16FF4, 0x16FF6}}
)

// spans lists first and last characters, in order.
type spans [][2]rune

func (s spans) has(r rune) bool {
	return r >= s[0][0] && slices.ContainsFunc(s, func(span [2]rune) bool { return span[0] <= r && r <= span[1] })
}

func isLetter(r rune) bool { return unicode.IsLetter(r) || letters16.has(r) }
func isNumber(r rune) bool { return unicode.IsNumber(r) || numbers16.has(r) }
func isDigit(r rune) bool  { return isNumber(r) || numbers17.has(r) }

// knownOfSameClass replaces a character that Go does not know by one of the same class and length.
func knownOfSameClass(r rune) rune {
	switch {
	case numbers16.has(r):
		return '\U0001D7CE'
	case !letters16.has(r):
		return r
	case utf8.RuneLen(r) == 3:
		return '\u4E00'
	}
	return '\U00020000'
}
