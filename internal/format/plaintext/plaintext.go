// Package plaintext reads a text file the same way however it was saved.
package plaintext

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// BOM is the byte-order mark. Editors put one at the start of a file, and joining files leaves one between their lines.
const BOM = '\uFEFF'

// Decode returns r without its byte-order mark, and as UTF-8 if the mark says that it is UTF-16. It checks nothing.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Trim returns UTF-8 text without the white space and byte-order marks around it.
func Trim[T string | []byte](text T) T {
	return T(strings.Trim(string(text), string(BOM)+" \t\r\n"))
}

// NewReader returns the text in r as valid UTF-8, with no byte-order mark, \n between its lines and no line ends after
// the last. What is not text is an error that gives the line.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(Decode(r), &cleaner{})
}

type cleaner struct {
	transform.NopResetter
	lines   int // line ends seen
	held    int // line ends not yet written, since the text may end with them
	afterCR bool
}

func (c *cleaner) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	for read < len(src) {
		r, size := utf8.DecodeRune(src[read:])
		switch {
		case r == '\n' && c.afterCR:
		case r == '\n' || r == '\r':
			c.lines++
			c.held++
		case r == 0:
			return written, read, fmt.Errorf("line %d: a zero byte, so this is binary data, or UTF-16 with no byte-order mark: save text as UTF-8", c.lines+1)
		case r == utf8.RuneError && size == 1:
			if !atEOF && !utf8.FullRune(src[read:]) {
				return written, read, transform.ErrShortSrc
			}
			return written, read, fmt.Errorf("line %d: byte %#x is not valid UTF-8: save the file as UTF-8", c.lines+1, src[read])
		default:
			for ; c.held > 0 && written < len(dst); c.held-- {
				dst[written] = '\n'
				written++
			}
			if written+size > len(dst) {
				return written, read, transform.ErrShortDst
			}
			written += copy(dst[written:], src[read:read+size])
		}
		c.afterCR = r == '\r'
		read += size
	}
	return written, read, nil
}
