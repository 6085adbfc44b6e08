package tokenizer

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func streamed(t require.TestingT, tok *Tokenizer, text string, window int64) []int32 {
	ids := []int32{}
	require.NoError(t, tok.stream(iotest.HalfReader(strings.NewReader(text)), window, Unlimited, func(more []int32) error {
		ids = append(ids, more...)
		return nil
	}))
	return ids
}

func TestStreamEqualsWhole(t *testing.T) {
	f := readFixture(t, "testdata")
	known := []rune(strings.Join(f.Texts, ""))
	scrap := rapid.Custom(func(t *rapid.T) string {
		from := rapid.IntRange(0, len(known)-1).Draw(t, "from")
		return string(known[from:min(len(known), from+rapid.IntRange(1, 20).Draw(t, "length"))])
	})
	tokens := rapid.SampledFrom([]string{" ", "\n", "1", "word", "<left>", "<right>", "<norm>", "<|im_end|>", "\u0301"})
	for style := range f.Answers {
		tok := load(t, "testdata", style)
		t.Run(style, rapid.MakeCheck(func(t *rapid.T) {
			text := strings.Join(rapid.SliceOfN(rapid.OneOf(scrap, tokens, rapid.StringN(0, 3, -1)), 20, 80).Draw(t, "text"), "")
			whole, err := tok.Encode(text)
			require.NoError(t, err)
			require.Equal(t, some(whole), streamed(t, tok, text, rapid.Int64Range(1, 40).Draw(t, "window")))
		}))
	}
}

func TestStreamCutsTextWithAndWithoutSpaces(t *testing.T) {
	f := readFixture(t, "testdata")
	for _, style := range []string{"bytelevel", "smollm", "llama3", "qwen", "llama2", "mistral"} {
		tok := load(t, "testdata", style)
		for _, line := range []string{f.Texts[2], "川が流れる、雨が降る。\n"} {
			text, batches := strings.Repeat(line, 2*window/len(line)+2), 0
			require.NoError(t, tok.EncodeStream(strings.NewReader(text), Unlimited, func([]int32) error { batches++; return nil }))
			assert.Equal(t, 3, batches, style)

			whole, err := tok.encode(piece{text: text, place: atStart}.withEnds(0), 0)
			require.NoError(t, err)
			ids, err := tok.Encode(text)
			require.NoError(t, err)
			assert.Equal(t, whole.ids, ids, style)
			ids, ends, err := tok.EncodeWithEnds(text, Unlimited)
			require.NoError(t, err)
			assert.Equal(t, [][]int32{whole.ids, whole.ends}, [][]int32{ids, ends}, style)
		}
	}
}

func TestStreamErrors(t *testing.T) {
	tok, ignore := load(t, "testdata", "bytelevel"), func([]int32) error { return nil }
	assert.ErrorContains(t, tok.EncodeStream(strings.NewReader("an "+strings.Repeat("a", 2*maxStretch)), Unlimited, ignore), "from byte 2, the text runs for over 2 MiB")
	assert.ErrorContains(t, tok.EncodeStream(strings.NewReader(strings.Repeat("a ", 50000)+"\xe9"), Unlimited, ignore), "not UTF-8 at byte 100000")
	assert.ErrorIs(t, tok.EncodeStream(iotest.ErrReader(io.ErrUnexpectedEOF), Unlimited, ignore), io.ErrUnexpectedEOF)
	assert.ErrorIs(t, tok.EncodeStream(strings.NewReader("a"), Unlimited, func([]int32) error { return io.ErrShortWrite }), io.ErrShortWrite)
}
