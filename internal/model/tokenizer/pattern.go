package tokenizer

import (
	"fmt"
	"slices"
	"unicode"

	"github.com/dlclark/regexp2/v2"
)

// The patterns that split a text into words. Others are refused: the dialects of regular
// expressions differ in silence, and patternParts is true of these alone.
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

// patternParts reports whether every pattern ends a word between a and b, and splits each side
// as it would alone. None looks behind, and only white space looks ahead. In a word, only letters
// follow a letter, only numbers follow a number, and a space follows nothing but white space.
func patternParts(a, b rune) bool {
	return isLetter(a) && !isLetter(b) || isNumber(a) && !isNumber(b) || !unicode.IsSpace(a) && b == ' '
}
