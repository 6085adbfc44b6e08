package train

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRanksTakeGPUsInTurn(t *testing.T) {
	// A letter is a GPU, and a word is what one rank sees.
	for seen, want := range map[string]string{
		"abc abc":     "ab",
		"ab ab ab":    "aba",
		"a a":         "aa",
		"b a":         "ba",
		"ab ab cd cd": "abcd",
		"ab cd ab cd": "acbd",
	} {
		var visible [][]string
		for rank := range strings.FieldsSeq(seen) {
			visible = append(visible, strings.Split(rank, ""))
		}
		assert.Equal(t, want, strings.Join(inTurn(visible), ""), seen)
	}
}
