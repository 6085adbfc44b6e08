package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/dlclark/regexp2/v2"
)

// blank is how SentencePiece spells a space.
const (
	blankRune = '▁'
	blank     = string(blankRune)
)

// When a Metaspace pre-tokenizer puts a blank before a stretch of text.
const (
	never  = "never"
	first  = "first" // only at the start of the whole text
	always = "always"
)

// rules are what a file's components ask for, in the order of doing.
type rules struct {
	compose bool // to Unicode's form NFC
	prepend bool // a blank
	replace bool // spaces by blanks

	metaspace    string // a scheme above, or empty for none
	splitAtBlank bool

	digits      bool
	singleDigit bool
	pattern     *regexp2.Regexp
	prefixSpace bool
	byteLevel   bool

	strip bool // the first space of a decoded text
}

func newRules(f *file) (r rules, err error) {
	err = cmp.Or(
		f.Normalizer.visit("normalizer", []string{"NFC", "Prepend", "Replace"}, r.takeNormalizer),
		f.PreTokenizer.visit("pre-tokenizer", []string{"Digits", "Split", "ByteLevel", "Metaspace"}, r.takePreTokenizer),
		f.Decoder.visit("decoder", []string{"ByteLevel", "Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"}, r.takeDecoder),
	)
	return r, err
}

func (r *rules) takeNormalizer(c *component) error {
	switch c.Type {
	case "NFC":
		r.compose = true
	case "Prepend":
		r.prepend = true
		return expect(c.Prepend, blank)
	case "Replace":
		r.replace = true
		return cmp.Or(expect(c.Pattern.String+c.Pattern.Regex, " "), expect(c.Content, blank))
	}
	return nil
}

func (r *rules) takePreTokenizer(c *component) (err error) {
	if r.prepend || r.replace {
		return errors.New("after a Prepend or Replace normalizer")
	}
	switch c.Type {
	case "Digits":
		r.digits, r.singleDigit = true, c.IndividualDigits
	case "Split":
		if c.Invert {
			return errors.New("with invert")
		}
		r.pattern, err = compile(c.Pattern.Regex + c.Pattern.String)
		return cmp.Or(err, expect(c.Pattern.String, ""), expect(c.Behavior, "Isolated"))
	case "ByteLevel":
		r.byteLevel, r.prefixSpace = true, on(c.AddPrefixSpace)
		if r.pattern != nil && (r.prefixSpace || on(c.UseRegex)) {
			return errors.New("with add_prefix_space or use_regex after Split")
		}
		if on(c.UseRegex) {
			r.pattern, err = compile(gpt2Pattern)
		}
	case "Metaspace":
		if r.digits || r.pattern != nil || r.byteLevel {
			return errors.New("after another")
		}
		r.metaspace, r.splitAtBlank = c.scheme(), on(c.Split)
		return cmp.Or(expect(c.Replacement, blank), expect(r.metaspace, never, first, always))
	}
	return err
}

func (r *rules) takeDecoder(c *component) error {
	switch c.Type {
	case "Metaspace":
		r.strip = c.scheme() != never
		return expect(c.Replacement, blank)
	case "Replace":
		return cmp.Or(expect(c.Pattern.String, blank), expect(c.Content, " "))
	case "Strip":
		r.strip = true
		return expect(fmt.Sprintf("%s%d %d", c.Content, c.Start, c.Stop), " 1 0")
	}
	return nil
}

// scheme also reads the older spelling, add_prefix_space.
func (c *component) scheme() string {
	if !on(c.AddPrefixSpace) {
		return never
	}
	return cmp.Or(c.PrependScheme, always)
}

func expect(value string, known ...string) error {
	if !slices.Contains(known, value) {
		return fmt.Errorf("with %.40q, only with %q", value, known)
	}
	return nil
}
