package chat

import (
	"errors"
	"strings"
)

// An Outline is the text that a template puts around what is said, when a user and the assistant take turns.
type Outline struct {
	Opening                   string // before the user's first message, with any default system message
	BeforeSystem, AfterSystem string // in place of that. Both are empty if the template has no fixed place for one
	BeforeReply, AfterReply   string // up to the user's next message
	Prompt                    string // after the user's last message
}

// Outline fails if the template does more than put fixed text between messages.
func (t *Template) Outline() (o Outline, err error) {
	const user, reply = "user", "assistant"
	gaps, err := t.gaps(user, reply, user, reply, user)
	if err != nil {
		return o, err
	}
	o = Outline{Opening: gaps[0], BeforeReply: gaps[1], AfterReply: gaps[2], Prompt: gaps[5]}
	if gaps[3] != o.BeforeReply || gaps[4] != o.AfterReply {
		return o, errNoOutline
	}
	if with, err := t.gaps("system", user, reply, user); err == nil && with[2] == o.BeforeReply && with[3] == o.AfterReply && with[4] == o.Prompt {
		o.BeforeSystem, o.AfterSystem = with[0], with[1]
	}
	return o, nil
}

var errNoOutline = errors.New("the chat template does not write every turn alike")

// gaps returns the text before, between and after the messages of a prompt.
func (t *Template) gaps(roles ...string) (gaps []string, err error) {
	var messages []map[string]any
	for i, role := range roles {
		messages = append(messages, map[string]any{"role": role, "content": probe + string(rune('a'+i))})
	}
	text, _, err := t.render(messages, true)
	if err != nil {
		return nil, err
	}
	for _, m := range messages {
		gap, rest, found := strings.Cut(text, m["content"].(string))
		if !found || strings.Contains(gap, probe) {
			return nil, errNoOutline
		}
		gaps, text = append(gaps, gap), rest
	}
	if strings.Contains(text, probe) {
		return nil, errNoOutline
	}
	return append(gaps, text), nil
}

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
