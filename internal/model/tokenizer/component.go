package tokenizer

import (
	"errors"
	"fmt"
	"slices"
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
