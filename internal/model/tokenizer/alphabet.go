package tokenizer

import (
	"strings"
	"unicode"
)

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
