package plaintext

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func read(saved string) (string, error) {
	text, err := io.ReadAll(NewReader(iotest.OneByteReader(strings.NewReader(saved))))
	return string(text), err
}

func TestHoweverItWasSaved(t *testing.T) {
	clean := "\ncafé \uFFFD\n\n日本 🙂" + strings.Repeat("\n", 5000) + "end "
	crlf := strings.ReplaceAll(clean+"\n", "\n", "\r\n")
	forms := []string{clean, clean + "\n\n\n", "\uFEFF" + clean, crlf, strings.ReplaceAll(clean, "\n", "\r")}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		wide, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf)
		require.NoError(t, err)
		forms = append(forms, wide)
	}
	for i, saved := range forms {
		text, err := read(saved)
		require.NoError(t, err, i)
		assert.Equal(t, clean, text, i)
	}
}

func TestWhatIsNotTextIsRefusedWithItsLine(t *testing.T) {
	for saved, want := range map[string]string{
		"a\r\n\r\ncaf\xe9 b": "line 3: byte 0xe9 is not valid UTF-8",
		"\uFEFFa\n\xff":      "line 2: byte 0xff is not valid UTF-8",
		"cut \xe6\x97":       "line 1: byte 0xe6 is not valid UTF-8",
		"a\x00b\x00":         "line 1: a zero byte",
	} {
		_, err := read(saved)
		assert.ErrorContains(t, err, want)
	}
}

func TestTrimLeavesWhatIsWithin(t *testing.T) {
	assert.Equal(t, "a \uFEFFb", Trim("\uFEFF a \uFEFFb\r\n"))
}

func FuzzReader(f *testing.F) {
	f.Add("a\r\n\r\r\n\né\n")
	f.Add("\xff")
	f.Fuzz(func(t *testing.T, saved string) {
		text, err := read("\uFEFF" + saved)
		require.Equal(t, utf8.ValidString(saved) && !strings.Contains(saved, "\x00"), err == nil)
		if err == nil {
			require.Equal(t, strings.TrimRight(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(saved), "\n"), text)
		}
	})
}
