package chat

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/model/chat/jinja"
)

// Probes are made of noncharacters, which Unicode reserves for a program's own use.
const (
	probe     = "\uFDD0\uFDEF\uFDD1" // ends a content, and must be written once
	callProbe = "\uFDD2\uFDEF\uFDD3" // ends a tool's name, which may be written again with its result
)

// findReplies locates the assistant's replies in whole, the text of a conversation.
func (t *Template) findReplies(messages []map[string]any, whole string) (replies []jinja.Span, err error) {
	for i, m := range messages {
		if m["role"] != "assistant" {
			continue
		}
		from, err := t.endOf(messages, whole, i, true)
		if err != nil {
			return nil, fmt.Errorf("finding where message %d starts: %w", i+1, err)
		}
		to, err := t.endOf(messages, whole, i+1, false)
		if err == nil && to < from {
			err = errUnclear
		}
		if err != nil {
			return nil, fmt.Errorf("finding where message %d ends: %w", i+1, err)
		}
		replies = append(replies, jinja.Span{From: from, To: to})
	}
	return replies, nil
}

// weighted leaves out the replies of the messages whose weight is 0, as in OpenAI's format.
func weighted(messages []map[string]any, replies []jinja.Span) (kept []jinja.Span, err error) {
	var learn []bool
	for i, m := range messages {
		weight := m["weight"]
		if weight != nil && weight != 0.0 && weight != 1.0 {
			return nil, fmt.Errorf(`the "weight" of message %d must be 0 or 1`, i+1)
		}
		if m["role"] == "assistant" {
			learn = append(learn, weight != 0.0)
		}
	}
	if !slices.Contains(learn, false) {
		return replies, nil
	}
	if len(replies) != len(learn) {
		return nil, fmt.Errorf("the chat template marks %d replies for the assistant's %d messages, so none can be left out of the loss", len(replies), len(learn))
	}
	for i, reply := range replies {
		if learn[i] {
			kept = append(kept, reply)
		}
	}
	return kept, nil
}

var errUnclear = errors.New("the chat template writes it differently as the conversation goes on; mark the replies in the template with {% generation %} and {% endgeneration %}")

// endOf returns the offset in whole at which the first n messages end, with the prompt for a reply if asked.
func (t *Template) endOf(messages []map[string]any, whole string, n int, prompt bool) (int, error) {
	part, _, err := t.render(messages[:n], prompt)
	if err != nil || strings.HasPrefix(whole, part) {
		return len(part), err
	}
	if n == 0 {
		return 0, errors.New("the conversation starts with a reply; put a user's message before it")
	}
	// The template rewrites what came before, as Qwen3's drops old thoughts. So count from the other end:
	// put a probe after the last content, and see what follows it in the part and in the whole.
	end, err := t.endAfter(withProbe(messages, n-1), messages, whole, n, prompt)
	if !errors.Is(err, errUnclear) || !hasCalls(messages[n-1]) {
		return end, err
	}
	// What is said beside a tool call may not be written. If it is, to end with the call could leave it unlearnt.
	if said, _ := messages[n-1]["content"].(string); !blank(said) {
		if _, err := t.afterProbe(withProbe(messages, n-1), false); err == nil {
			return 0, errUnclear
		}
	}
	probed, ok := withProbedCall(messages, n-1)
	if !ok {
		return 0, errUnclear
	}
	return t.endAfter(probed, messages, whole, n, prompt)
}

// endAfter is endOf, given a copy of the messages with a probe in message n.
func (t *Template) endAfter(probed, messages []map[string]any, whole string, n int, prompt bool) (int, error) {
	closing, err := t.afterProbe(probed[:n], prompt)
	if err != nil {
		return 0, err
	}
	rest, err := t.afterProbe(probed, false)
	if err != nil {
		return 0, err
	}
	ok := strings.HasPrefix(rest, closing)
	switch {
	case ok:
	case prompt:
		closing, ok = promptIn(rest, closing)
	case n < len(messages):
		// Gemma 4's writes a tool's result before what is said beside the call, and so inside the reply.
		next, err := t.afterProbe(withProbe(messages, n), false)
		closing = closingIn(rest, closing)
		ok = err != nil || len(next) <= len(rest)-len(closing)
	}
	later := strings.TrimPrefix(rest, closing)
	if !ok || !strings.HasSuffix(whole, later) {
		return 0, errUnclear
	}
	return len(whole) - len(later), nil
}

// withProbe returns a copy of the messages in which the content of one ends with the probe.
func withProbe(messages []map[string]any, i int) []map[string]any {
	probed := slices.Clone(messages)
	probed[i] = maps.Clone(messages[i])
	content, _ := messages[i]["content"].(string)
	probed[i]["content"] = content + probe
	return probed
}

// withProbedCall returns a copy of the messages in which the name in the first tool call of one ends with a probe.
func withProbedCall(messages []map[string]any, i int) (_ []map[string]any, ok bool) {
	calls, err := editFunctions(messages[i]["tool_calls"], func(n int, call map[string]any) {
		if name, named := call["name"].(string); named && n == 1 {
			call["name"] = name + callProbe
		}
	})
	probed := slices.Clone(messages)
	probed[i] = maps.Clone(messages[i])
	probed[i]["tool_calls"] = calls
	return probed, err == nil
}

func (t *Template) afterProbe(messages []map[string]any, prompt bool) (string, error) {
	text, _, err := t.render(messages, prompt)
	if _, after, found := strings.Cut(text, callProbe); found {
		return strings.ReplaceAll(after, callProbe, ""), nil
	}
	if err == nil && strings.Count(text, probe) != 1 {
		err = errUnclear
	}
	_, after, _ := strings.Cut(text, probe)
	return after, err
}

const thoughtStart, thoughtEnd = "<think>", "</think>"

var (
	// A piece is what two renderings share whole or not at all: a tag, a word or a character.
	piece = regexp.MustCompile(`(?s)^(?:<[^<>\s]*>|\[[^\[\]\s]*\]|\w+|.)`)
	// As <think>, </think>, [THINK] and <|channel>thought.
	thoughtTag = regexp.MustCompile(`(?i)^\s*[<\[][^<>\[\]\s]*[>\]]?(?:think|thought|reason)`)
	// As <|im_start|> and <|start_header_id|>.
	turnStart = regexp.MustCompile(`(?i)<[^<>\s]*start[^<>\s]*>$`)
	// As <|im_end|>, <|eot_id|> and </s>.
	turnEnd = regexp.MustCompile(`(?i)^<(?:/|[^<>\s]*(?:end|eo[mst]))[^<>\s]*>\s*`)
)

// shared returns the pieces at the start of a with which b starts too.
func shared(a, b string) string {
	n := 0
	for n < len(a) {
		next := piece.FindString(a[n:])
		if !strings.HasPrefix(b[n:], next) {
			break
		}
		n += len(next)
	}
	return a[:n]
}

// promptIn returns the start of written that stands for a prompt. The prompt may go on
// to open a thought, or to close an empty one, which is not written before a given reply.
func promptIn(written, prompt string) (_ string, ok bool) {
	both := shared(prompt, written)
	unwritten := prompt[len(both):]
	return both, blank(unwritten) || thoughtTag.MatchString(unwritten)
}

// closingIn returns the start of written that ends a turn, given the closing that the turn has when it is the last.
// That may go on to an end token, as Phi-3's does, or to a prompt, or have a token of its own, as gpt-oss's does.
func closingIn(written, closing string) string {
	both := shared(closing, written)
	if blank(both) {
		return both + turnEnd.FindString(written[len(both):])
	}
	return turnStart.ReplaceAllString(both, "")
}

func blank(text string) bool { return strings.TrimSpace(text) == "" }
