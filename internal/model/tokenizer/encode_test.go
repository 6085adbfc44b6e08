package tokenizer

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A fixture is what scripts/tokenizer_fixtures.py had tokenizers make of some texts.
type fixture struct {
	Texts   []string
	Answers map[string]struct {
		Size    int
		Prefix  []int32
		IDs     [][]int32
		Decoded []string
	}
}

func readFixture(t testing.TB, root string) (f fixture) {
	text, err := os.ReadFile(filepath.Join(root, "ids.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &f))
	require.NotEmpty(t, f.Answers)
	return f
}

func load(t testing.TB, dir ...string) *Tokenizer {
	tok, err := Load(filepath.Join(dir...))
	require.NoError(t, err)
	return tok
}

// some makes an empty list equal to none.
func some(ids []int32) []int32 { return append([]int32{}, ids...) }

func checkIDs(t *testing.T, root string) {
	f := readFixture(t, root)
	for style, want := range f.Answers {
		t.Run(style, func(t *testing.T) {
			tok := load(t, root, style)
			assert.Equal(t, want.Size, tok.Size())
			assert.Equal(t, want.Prefix, some(tok.Prefix()))
			for i, text := range f.Texts {
				ids, err := tok.Encode(text)
				require.NoError(t, err)
				require.Equal(t, want.IDs[i], some(ids), "%+q", text)
				require.Equal(t, want.IDs[i], streamed(t, tok, text, 3), "%+q", text)
			}
			for i, text := range want.Decoded {
				assert.Equal(t, text, tok.Decode(want.IDs[i]))
			}
		})
	}
}

func TestIDsEqualThoseOfTokenizers(t *testing.T) { checkIDs(t, "testdata") }

func TestRealModelsAndRandomText(t *testing.T) {
	python := os.Getenv("ZEROSHARD_PYTHON")
	if python == "" {
		t.Skip("ZEROSHARD_PYTHON does not name a Python with tokenizers")
	}
	root := t.TempDir()
	output, err := exec.Command(python, "../../../scripts/tokenizer_fixtures.py", "ids", root).CombinedOutput()
	require.NoError(t, err, "%s", output)
	checkIDs(t, root)
}

func TestEndsAreOffsetsInTheCallersText(t *testing.T) {
	for _, style := range []string{"qwen", "mistral", "llama2"} {
		tok := load(t, "testdata", style)
		_, ends, err := tok.EncodeWithEnds("<|im_start|>Zo\u0308 Z<|im_end|>\U0001F980", Unlimited)
		require.NoError(t, err)
		assert.IsNonDecreasing(t, ends)
		assert.Subset(t, ends, []int32{12, 13, 16, 18, 28}, style)
		assert.Equal(t, []int32{32, 32}, ends[len(ends)-2:], style)
	}
}

// A quadratic step would take hours over these.
func TestMegabyteWords(t *testing.T) {
	for style, unit := range map[string]string{"bytelevel": "the", "llama3": " ", "qwen": "\u0301", "mistral": "in"} {
		tok := load(t, "testdata", style)
		text := "x" + strings.Repeat(unit, 1<<20/len(unit)) + "x"
		ids, err := tok.Encode(text)
		require.NoError(t, err, style)
		assert.True(t, tok.Decode(ids) == text, style)
	}
}

func TestCacheIsBounded(t *testing.T) {
	m := load(t, "testdata", "bytelevel").mergers.Get().(*merger)
	for r := range rune(maxCachedWords + 10) {
		m.encode(string(r + 0x10000))
	}
	assert.Len(t, m.cache, 10)
}

func TestEncodeFromManyGoroutines(t *testing.T) {
	f, tok := readFixture(t, "testdata"), load(t, "testdata", "qwen")
	var all sync.WaitGroup
	for i, text := range f.Texts {
		all.Go(func() {
			ids, err := tok.Encode(text)
			assert.NoError(t, err)
			assert.Equal(t, f.Answers["qwen"].IDs[i], some(ids))
		})
	}
	all.Wait()
}

func TestDecodeTakesAnyIDs(t *testing.T) {
	tok := load(t, "testdata", "bytelevel")
	ids, err := tok.Encode("aé")
	require.NoError(t, err)
	assert.Equal(t, "a\uFFFD", tok.Decode(append(ids[:2], -1, 300)))
}

func FuzzEncode(f *testing.F) {
	known, all := readFixture(f, "testdata"), map[string]*Tokenizer{}
	for style := range known.Answers {
		all[style] = load(f, "testdata", style)
	}
	for _, text := range append(known.Texts, "a\xff") {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for style, tok := range all {
			ids, ends, err := tok.EncodeWithEnds(text, Unlimited)
			if !utf8.ValidString(text) {
				require.ErrorContains(t, err, "not UTF-8")
				continue
			}
			require.NoError(t, err)
			require.Len(t, ends, len(ids))
			require.Equal(t, some(ids), streamed(t, tok, text, 1), style)
			if decoded := tok.Decode(ids); style == "bytelevel" || style == "llama3" {
				require.Equal(t, text, decoded)
			}
		}
	})
}
