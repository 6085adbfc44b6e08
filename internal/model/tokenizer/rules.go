package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/dlclark/regexp2/v2"
)

// A component describes a normalizer, a pre-tokenizer, a post-processor or a decoder.
// Each type uses a few of the fields.
type component struct {
	Type                                             string
	Normalizers, Pretokenizers, Processors, Decoders []*component

	Prepend, Content, Behavior, Replacement string
	Pattern                                 struct{ String, Regex string }
	Invert                                  bool
	Start, Stop                             int
	IndividualDigits                        bool   `json:"individual_digits"`
	PrependScheme                           string `json:"prepend_scheme"`
	AddPrefixSpace                          *bool  `json:"add_prefix_space"`
	UseRegex                                *bool  `json:"use_regex"`
	Split                                   *bool

	Single        []struct{ SpecialToken *struct{ ID string } }
	SpecialTokens map[string]struct{ IDs []int32 } `json:"special_tokens"`
}

// on reads a flag that is set unless the file says otherwise.
func on(flag *bool) bool { return flag == nil || *flag }

// steps lists what a component does, with its sequences opened out.
func (c *component) steps() (steps []*component) {
	if c == nil {
		return nil
	}
	if c.Type != "Sequence" {
		return []*component{c}
	}
	for _, inner := range slices.Concat(c.Normalizers, c.Pretokenizers, c.Processors, c.Decoders) {
		steps = append(steps, inner.steps()...)
	}
	return steps
}

// visit calls take for each step, which must be of the known types, and in their order.
func (c *component) visit(role string, known []string, take func(*component) error) error {
	next := 0
	for _, step := range c.steps() {
		at := slices.Index(known, step.Type)
		if at < 0 {
			return fmt.Errorf("the %s %.40q is not supported, only %v", role, step.Type, known)
		}
		if at < next {
			return fmt.Errorf("the %s %s is not supported after %s", role, step.Type, known[next-1])
		}
		if err := take(step); err != nil {
			return fmt.Errorf("the %s %s is not supported %w", role, step.Type, err)
		}
		next = at + 1
	}
	return nil
}

// prefixOf returns the ids that a post-processor puts before a text.
func prefixOf(processor *component, size int) (prefix []int32, err error) {
	err = processor.visit("post-processor", []string{"ByteLevel", "TemplateProcessing"}, func(c *component) error {
		const maxPrefix = 64
		for _, item := range c.Single {
			if item.SpecialToken == nil {
				break
			}
			ids := c.SpecialTokens[item.SpecialToken.ID].IDs
			if len(ids) == 0 || slices.Min(ids) < 0 || int(slices.Max(ids)) >= size {
				return fmt.Errorf("with %.40q, which has no id in the vocabulary", item.SpecialToken.ID)
			}
			if prefix = append(prefix, ids...); len(prefix) > maxPrefix {
				return errors.New("with more than 64 ids before the text")
			}
		}
		return nil
	})
	return prefix, err
}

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
