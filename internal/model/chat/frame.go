package chat

import "strings"

// Frame returns the ids of the shortest conversation's prompt, and of what follows its reply, past any white space.
// The latter start with the token that ends a turn, if the template has one.
func (t *Template) Frame() (prompt, closing []int32, err error) {
	messages := []map[string]any{{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello."}}
	if prompt, err = t.Prompt(messages[:1]); err != nil {
		return nil, nil, err
	}
	after, err := t.afterProbe(withProbe(messages, 1), false)
	if err != nil {
		return nil, nil, err
	}
	closing, err = t.tok.Encode(strings.TrimSpace(after))
	return prompt, closing, err
}
