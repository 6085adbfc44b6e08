// Package jinja renders chat templates as transformers does, within bounds.
//
// github.com/ardanlabs/jinja parses and evaluates them, and can reach no file. It has no bounds,
// and it departs from Python in white space, in the scope of a loop and in how values are written.
// So a template is first rewritten into one that calls this package's functions at those points.
// Their names start with two underscores, which is refused in the template's own.
package jinja

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	engine "github.com/ardanlabs/jinja"
)

const maxSourceBytes = 64 << 10

// The generation tags write these bytes, which are never part of UTF-8.
const (
	replyStart = "\xfe"
	replyEnd   = "\xff"
)

// A Template may be rendered from several goroutines at once.
type Template struct {
	program, exact func() (*engine.Template, error) // what is rendered, and what takes its place in [Template.Exact]
	marksReplies   bool
	now            time.Time // fixed, so that all renderings of a conversation agree
}

// A Span is a range of bytes.
type Span struct{ From, To int }

// Compile prepares a template, with Jinja's trim_blocks and lstrip_blocks.
func Compile(source string) (*Template, error) {
	if len(source) > maxSourceBytes {
		return nil, fmt.Errorf("the template is over the limit of %d KiB", maxSourceBytes>>10)
	}
	if !utf8.ValidString(source) {
		return nil, errors.New("the template is not UTF-8; save it as UTF-8")
	}
	tags, err := scan(source)
	t := &Template{compiled(tags, false), compiled(tags, true), slices.ContainsFunc(tags, tag.marksReply), time.Now()}
	if err == nil {
		_, err = t.program()
	}
	if err != nil {
		return nil, fmt.Errorf("the template cannot be read: %w", err)
	}
	if slices.ContainsFunc(tags, spreads) {
		return t.Exact(), nil
	}
	return t, nil
}

// compiled returns a function that compiles the tags when they are first needed.
func compiled(tags []tag, exact bool) func() (*engine.Template, error) {
	return sync.OnceValues(func() (*engine.Template, error) {
		source, err := rewrite(tags, exact)
		if err != nil {
			return nil, err
		}
		return engine.Compile(source)
	})
}

// At returns the template with now as the time of strftime_now, in place of the time when it was compiled.
func (t Template) At(now time.Time) *Template {
	t.now = now
	return &t
}

// Exact returns the template with Python's answers where the engine gives others without failing:
// in what ~ makes of values that are not texts, in sorting, in dict, and in what is a sequence or a number.
// A template that has a call with * or ** is exact from the start: no checksum holds the engine's answers for it.
func (t Template) Exact() *Template {
	t.program = t.exact
	return &t
}

// MarksReplies reports whether the template has generation tags.
func (t *Template) MarksReplies() bool { return t.marksReplies }

// Render returns the text, and the spans of it that generation tags enclose.
func (t *Template) Render(variables map[string]any) (text string, replies []Span, err error) {
	program, err := t.program()
	if err != nil {
		return "", nil, fmt.Errorf("the template cannot be read: %w", err)
	}
	scope := (&run{now: t.now}).functions()
	for name, v := range variables {
		if scope[name], err = valueOf(v, 0); err != nil {
			return "", nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	// The engine, like the functions here, panics at arguments of the wrong number or type.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a function cannot take its arguments (%v)", cause)
		}
	}()
	if text, err = program.RenderValues(scope); err != nil {
		return "", nil, err
	}
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, replyStart)
		out.WriteString(before)
		if !found {
			return out.String(), replies, nil
		}
		reply, rest, found := strings.Cut(rest, replyEnd)
		if !found || strings.Contains(reply, replyStart) {
			return "", nil, errors.New("its generation tags do not pair up")
		}
		replies = append(replies, Span{out.Len(), out.Len() + len(reply)})
		out.WriteString(reply)
		text = rest
	}
}
