package chat

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
)

// Dropped returns an error that names the first part of a conversation that the template leaves out:
// the tools, a message's content, or a tool call. It also fails if the conversation cannot be rendered.
// A template may leave out the thoughts of every reply but one that ends the conversation.
func (t *Template) Dropped(messages []map[string]any) error {
	if err := check(messages); err != nil {
		return err
	}
	var parts tracer
	tools, err := parts.traceTools(t.tools)
	if err != nil {
		return fmt.Errorf("the tools: %w", err)
	}
	traced := make([]map[string]any, len(messages))
	for i, m := range messages {
		if traced[i], err = parts.traceMessage(m, i+1, i+1 == len(messages)); err != nil {
			return fmt.Errorf("the tool calls of message %d: %w", i+1, err)
		}
	}
	t = t.forConversation(messages).WithTools(tools)
	whole, _, err := t.render(traced, false)
	if err != nil {
		return err
	}
	found := labelsIn(whole)
	for _, p := range parts {
		if found[p.label] {
			continue
		}
		if p.thoughtUntil > 0 {
			if then, _, err := t.render(traced[:p.thoughtUntil], false); err == nil && strings.Contains(then, p.label) {
				continue
			}
		}
		return fmt.Errorf("the chat template leaves out %s", p.name)
	}
	return nil
}

// A tracer adds a label to each part of a conversation, by which to find it however the template writes it.
type tracer []part

type part struct {
	name, label string
	// Some templates, as gpt-oss's, take what is said beside a tool call for a thought.
	// Such a part need only be written while the conversation has this many messages.
	thoughtUntil int
}

// A label is made of digits, which no escaping or change of case alters.
const (
	labelPrefix = "90417263581"
	labelDigits = 8
)

func labelsIn(text string) map[string]bool {
	found := map[string]bool{}
	for after := range strings.SplitSeq(text, labelPrefix) {
		found[labelPrefix+after[:min(labelDigits, len(after))]] = true
	}
	return found
}

// add returns the label of a new part.
func (tr *tracer) add(format string, args ...any) string {
	label := fmt.Sprintf("%s%0*d", labelPrefix, labelDigits, len(*tr))
	*tr = append(*tr, part{name: fmt.Sprintf(format, args...), label: label})
	return label
}

// traceMessage returns a labelled copy of message number n. Blank contents stay so, since templates branch on that.
func (tr *tracer) traceMessage(m map[string]any, n int, last bool) (_ map[string]any, err error) {
	m = maps.Clone(m)
	if said, ok := m["content"].(string); ok {
		thought := ""
		if at := strings.LastIndex(said, thoughtEnd); at >= 0 && m["role"] == "assistant" {
			thought, said = said[:at], said[at+len(thoughtEnd):]
			if last && !blank(strings.Replace(thought, thoughtStart, "", 1)) {
				thought += tr.add("the thoughts of message %d, the last reply", n)
			}
			thought += thoughtEnd
		}
		if !blank(said) {
			switch m["role"] {
			case "system":
				said += tr.add("message %d, a system message", n)
			case "tool":
				said += tr.add("message %d, a tool's result", n)
			default:
				said += tr.add("the content of message %d, whose role is %.40q", n, m["role"])
			}
			if hasCalls(m) {
				(*tr)[len(*tr)-1].thoughtUntil = n
			}
		}
		m["content"] = thought + said
	}
	if hasCalls(m) {
		m["tool_calls"], err = tr.traceCalls(m["tool_calls"], n)
	}
	return m, err
}

func (tr *tracer) traceCalls(calls any, n int) (json.RawMessage, error) {
	return editFunctions(calls, func(i int, call map[string]any) {
		if name, ok := call["name"].(string); ok {
			call["name"] = name + tr.add("tool call %d of message %d", i, n)
		}
		const what = "the arguments of tool call %d of message %d"
		switch arguments := call["arguments"].(type) {
		case string:
			if !blank(strings.Trim(arguments, "{}")) {
				call["arguments"] = arguments + tr.add(what, i, n)
			}
		case map[string]any:
			if len(arguments) > 0 {
				label := tr.add(what, i, n)
				arguments[label] = label
			}
		}
	})
}

func (tr *tracer) traceTools(tools json.RawMessage) (json.RawMessage, error) {
	if len(tools) == 0 {
		return nil, nil
	}
	return editFunctions(tools, func(i int, tool map[string]any) {
		if name, ok := tool["name"].(string); ok {
			tool["name"] = name + tr.add("the tools (tool %d, %.40q)", i, name)
		}
	})
}
