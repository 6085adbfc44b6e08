package jinja

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// A tag is an expression or a statement, as words. Plain text is an expression of one string.
type tag struct {
	statement bool
	words     []string
	line      int
}

func (t tag) marksReply() bool {
	return t.statement && (t.words[0] == "generation" || t.words[0] == "endgeneration")
}

var (
	opening = regexp.MustCompile(`\{[{%#][-+]?`)
	closing = map[byte]*regexp.Regexp{
		'{': regexp.MustCompile(`^\s*(-?)\}\}`),
		'%': regexp.MustCompile(`^\s*([-+]?)%\}`),
		'#': regexp.MustCompile(`(?s)^.*?([-+]?)#\}`),
	}
	word = regexp.MustCompile(`(?s)^\s*('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\d+\.\d+(?:[eE][-+]?\d+)?|\w+|[=!<>]=|//|\*\*|[-+*/%<>=~|.,:()\[\]{}])`)
)

// scan splits a template into tags, without its comments and the white space that Jinja drops.
func scan(source string) (tags []tag, err error) {
	source = strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
	for rest := source; rest != ""; {
		done := source[:len(source)-len(rest)]
		line := 1 + strings.Count(done, "\n")
		at := opening.FindStringIndex(rest)
		if at == nil {
			return append(tags, tag{words: []string{quote(rest)}, line: line}), nil
		}
		text, kind, sign := rest[:at[0]], rest[at[0]+1], rest[at[0]+2:at[1]]
		tagLine := line + strings.Count(text, "\n")
		lastLine := strings.LastIndexByte(text, '\n') + 1
		if sign == "-" {
			text = strings.TrimRightFunc(text, isSpace)
		} else if sign == "" && kind != '{' && strings.TrimFunc(text[lastLine:], isSpace) == "" &&
			(lastLine > 0 || done == "" || strings.HasSuffix(done, "\n")) {
			text = text[:lastLine]
		}
		if text != "" {
			tags = append(tags, tag{words: []string{quote(text)}, line: line})
		}
		var words []string
		if words, rest, err = scanTag(rest[at[1]:], kind); err != nil {
			return nil, fmt.Errorf("line %d: %w", tagLine, err)
		}
		if kind != '#' {
			tags = append(tags, tag{kind == '%', words, tagLine})
		}
	}
	return tags, nil
}

// scanTag reads up to the end of a tag, and drops the white space that goes with that.
func scanTag(text string, kind byte) (words []string, rest string, err error) {
	for braces := 0; ; {
		if end := closing[kind].FindStringSubmatch(text); end != nil && braces == 0 {
			rest = text[len(end[0]):]
			if end[1] == "-" {
				rest = strings.TrimLeftFunc(rest, isSpace)
			} else if end[1] == "" && kind != '{' {
				rest = strings.TrimPrefix(rest, "\n")
			}
			if words == nil && kind != '#' {
				err = errors.New("a tag is empty")
			}
			return words, rest, err
		}
		next := word.FindStringSubmatch(text)
		if next == nil || kind == '#' {
			return nil, "", fmt.Errorf("a tag is not closed, or cannot hold %.20q", text)
		}
		switch w := next[1]; w[0] {
		case '\'', '"':
			next[1] = quote(unescape(w[1 : len(w)-1]))
		case '{':
			braces++
		case '}':
			braces--
		}
		words, text = append(words, next[1]), text[len(next[0]):]
	}
}

// isSpace is Python's str.isspace.
func isSpace(r rune) bool { return unicode.IsSpace(r) || '\x1c' <= r && r <= '\x1f' }

var escape = regexp.MustCompile(`\\(?:x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|[abfnrtv\\'"\n])`)

// unescape reads the escapes of a string, of which the engine knows only some.
func unescape(text string) string {
	return escape.ReplaceAllStringFunc(text, func(code string) string {
		if r, _, _, err := strconv.UnquoteChar(code, 0); err == nil {
			return string(r)
		}
		return strings.TrimPrefix(code[1:], "\n") // a quote, or a line that goes on
	})
}

var quoter = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`)

func quote(text string) string { return "'" + quoter.Replace(text) + "'" }
