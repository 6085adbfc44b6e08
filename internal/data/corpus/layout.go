package corpus

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The usual names of fields, which a row may have in any letter case.
var (
	messageFields    = []string{"messages", "conversations", "conversation"}
	promptFields     = []string{"instruction", "prompt", "question", "query", "problem", "input"}
	completionFields = []string{"completion", "output", "response", "answer", "solution"}
	contextFields    = []string{"input", "context"}
	systemFields     = []string{"system", "system_prompt"}
	otherFields      = []string{defaultTextField, "history", "tools", "label", "kto_tag", "chosen", "rejected"}
)

const namingAdvice = `name a document's field with --text-field, or an example's with --prompt-field and --completion-field`

// A layout names the fields that a row is read by: a document's, a conversation's, or a prompt's and its completion's.
// A context is what goes with an instruction, as Alpaca's input does.
type layout struct{ text, messages, prompt, context, completion string }

// layoutOf finds a row's. The flags come first, then the fields that say the most.
func (o Options) layoutOf(r *record) (layout, error) {
	named := layout{prompt: r.find(o.PromptField), completion: r.find(o.CompletionField)}
	standard := layout{prompt: r.find("prompt"), completion: r.find("completion")}
	text, plain := r.find(defaultTextField), standard.prompt != "" && standard.completion != ""
	switch messages := r.among(messageFields); {
	case o.TextField != "" && r.find(o.TextField) != "":
		return layout{text: r.find(o.TextField)}, nil
	case o.TextField != "":
		return layout{}, r.lacks(o.TextField)
	case o.PromptField != "" && named.prompt == "":
		return layout{}, r.lacks(o.PromptField)
	case o.PromptField != "" && named.completion == "":
		return layout{}, r.lacks(o.CompletionField)
	case o.PromptField != "":
		return named, nil
	case len(messages) > 0 && (sameName(messages[0], "messages") || text == "" && !plain): // A "conversation" may be an id.
		return layout{messages: messages[0]}, nil
	case plain:
		return standard, nil
	case text != "":
		return layout{text: text}, nil
	}
	return pairOf(r)
}

func pairOf(r *record) (layout, error) {
	prompts, completions := r.among(promptFields), r.among(completionFields)
	if len(prompts) > 1 {
		prompts = slices.DeleteFunc(prompts, func(own string) bool { return sameName(own, "input") })
	}
	switch {
	case len(prompts) == 1 && len(completions) == 1:
		context := slices.DeleteFunc(r.among(contextFields), func(own string) bool { return own == prompts[0] || r.row[own] == "" })
		return layout{prompt: prompts[0], context: cmp.Or(context...), completion: completions[0]}, nil
	case len(prompts) > 0 && len(completions) > 0:
		return layout{}, fmt.Errorf("the prompt may be any of %q, and its completion any of %q: choose with --prompt-field and --completion-field", prompts, completions)
	case r.isPreference():
		return layout{}, errPreference
	}
	for _, own := range slices.Sorted(maps.Keys(r.row)) {
		known := slices.Concat([]string{defaultTextField}, messageFields, promptFields, completionFields)
		if r.row[own] == nil && !sameName(own, "input") && slices.ContainsFunc(known, func(name string) bool { return sameName(own, name) }) {
			return layout{}, r.lacks(own)
		}
	}
	return layout{}, fmt.Errorf("the row has %s, which is no layout that is known: %s", names(r.row), namingAdvice)
}

var errPreference = errors.New(`the row is a preference pair, and only its "chosen" reply could be learnt: ` +
	"if that is meant, name its fields with --prompt-field and --completion-field")

func (r *record) isPreference() bool { return r.find("chosen") != "" && r.find("rejected") != "" }

// likeHeader says how much some names look like a table's header: 0 for not at all. A title may have the word "text".
func (o Options) likeHeader(names []string) int {
	r := &record{row: map[string]any{}}
	for _, name := range names {
		r.row[name] = name
	}
	switch l, err := o.layoutOf(r); {
	case err == nil && l.text != "":
		return 1
	case err == nil, o.TextField+o.PromptField == "" && len(r.among(promptFields)) > 0 && len(r.among(append([]string{"chosen"}, completionFields...))) > 0:
		return 1 + min(len(r.among(o.fields()))-1, 1)
	}
	return 0
}

// fields lists all that a row's layout may use.
func (o Options) fields() []string {
	if o.TextField != "" {
		return []string{o.TextField}
	}
	return slices.Concat([]string{o.PromptField, o.CompletionField}, messageFields, promptFields, completionFields, contextFields, systemFields, otherFields)
}

// falsehoods are the ways in which JSON, pandas and spreadsheets of several languages write false.
var falsehoods = []string{"false", "0", "0.0", "falsch", "faux", "falso", "onwaar", "falskt", "fałsz", "ложь"}

// checkLabel refuses an example that is marked as a bad one.
func (r *record) checkLabel() error {
	for _, name := range r.among([]string{"label", "kto_tag"}) {
		label := strings.ToLower(strings.TrimSpace(fmt.Sprint(r.row[name])))
		if slices.Contains(falsehoods, label) {
			return fmt.Errorf("its %q is %s, which marks a reply that must not be learnt: remove such rows, or the field if it means something else", name, label)
		}
		if unread, ok := r.row[name].(error); ok && strings.Contains(unread.Error(), "BOOLEAN") {
			return fmt.Errorf("a %q of true or false is not read from Parquet: remove the rows where it is false, and then the column", name)
		}
	}
	return nil
}

// verbatim gives a row's lists that have tools or their calls as they were written, since a template writes those in
// their own order. text is the row's JSON.
func verbatim(row map[string]any, text []byte) error {
	if !mentionsTools.Match(text) {
		return nil
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(text, &fields); err != nil {
		return err
	}
	for name, value := range row {
		if list, ok := value.([]any); ok && len(list) > 0 {
			row[name] = fields[name]
		}
	}
	return nil
}
