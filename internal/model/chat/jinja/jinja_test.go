package jinja

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The tests of package chat compare whole templates with transformers.

func render(source string, v any) (string, error) {
	t, err := Compile(source)
	if err != nil {
		return "", err
	}
	t.now = time.Date(2024, 7, 6, 15, 4, 0, 0, time.UTC)
	text, _, err := t.Render(map[string]any{"v": v})
	return text, err
}

var refusals = map[string]string{
	"{{ 1":                                         "line 1: a tag is not closed",
	"\n{# 1":                                       "line 2: a tag is not closed",
	"{%  %}":                                       "a tag is empty",
	"{% if v %}":                                   "unclosed if",
	"a\n{{ 'b\\n' }}\n{{ 1 + }}":                   "line 3",
	"caf\xe9":                                      "not UTF-8",
	"{% import 'a' as a %}":                        "{% import 'a' as a %} is not supported",
	"{% set a, b = 1, 2 %}":                        "one name at a time",
	"{% set __step = 1 %}":                         "__step is not allowed",
	"{{ 'a' * 99999999999 }}":                      "the operator * is not supported",
	"{{ 'a' | indent(99999999999) }}":              "indent is not supported",
	"{{ [].append(1) }}":                           "append is not supported",
	"{{ ['a'] | map('upper') }}":                   "map is not supported",
	"{{ 1 | replace }}":                            "cannot take its arguments",
	"{{ missing | tojson }}":                       "a field that the conversation lacks",
	"{{ strftime_now('%Q') }}":                     `not supported with "%Q"`,
	"{{ v[-99999999999::2] }}":                     "only as [::step]",
	"{{ range(*[99999999999]) }}":                  "limit of 100000 numbers",
	"{{ 1 | tojson(indent=99999999999) }}":         "an indent is over the limit",
	"{{ 'a'.items() }}":                            "items() on a value that is not an object",
	"{{ 1 is eq __step }}":                         "__step is not allowed",
	"{% generation %}":                             "do not pair up",
	"{{ range(99999999999) }}":                     "limit of 100000 numbers",
	"{% set n = namespace() %}{% set n.a = [n] %}": "nested over the limit",

	"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}":                                              "nested over the limit",
	"{% macro m(d) %}{{ m(*[dict(a=d, b=d)]) }}{% endmacro %}{{ m(1) }}":                           "limit of 4 MiB",
	"{% macro m(s) %}{{ m(s + s) }}{% endmacro %}{{ m('a') }}":                                     "limit of 4 MiB",
	"{% macro m(n) %}{{ m(n - 1) + m(n - 1) if n }}{% endmacro %}{{ m(60) }}":                      "running too long",
	"{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}":            "running too long",
	"{% set s = range(999) | string %}{% for a in range(9999) %}{{ s }}{% endfor %}":               "limit of 4 MiB",
	"{% set s = range(999) | string %}{{ s.replace('', s) }}":                                      "limit of 4 MiB",
	"{% set s = range(999) | string %}{{ range(9999) | join(s) }}":                                 "limit of 4 MiB",
	"{% set n = namespace(s='a') %}{% for a in range(99) %}{% set n.s = n.s + n.s %}{% endfor %}":  "limit of 4 MiB",
	"{% set n = namespace(s='a') %}{% for a in range(99) %}{% set n.s = [n.s, n.s] %}{% endfor %}": "limit of 4 MiB",
}

func TestBadAndRunawayTemplates(t *testing.T) {
	for source, want := range refusals {
		_, err := render(source, nil)
		assert.ErrorContains(t, err, want, source)
	}
	_, err := Compile(strings.Repeat("a", maxSourceBytes+1))
	assert.ErrorContains(t, err, "limit of 64 KiB")
}

func TestRawJSONKeepsItsOrderAndNumbers(t *testing.T) {
	const text = `{"z": [1, 1.0, "a"], "a": {"y": null, "b": true}}`
	got, err := render("{{ v | tojson }}", json.RawMessage(text))
	require.NoError(t, err)
	assert.Equal(t, text, got)

	for _, bad := range []string{"[1", "1 2", "\"\xff\""} {
		_, err = render("", json.RawMessage(bad))
		assert.ErrorContains(t, err, "not JSON in UTF-8")
	}
	_, err = render("", json.RawMessage(strings.Repeat("[", 100)+strings.Repeat("]", 100)))
	assert.ErrorIs(t, err, errTooDeep)
}

func TestInfinitiesAreWrittenAsInPython(t *testing.T) {
	got, err := render("{{ v }} {{ v | tojson }}", json.RawMessage("[1e999, -1e999]"))
	require.NoError(t, err)
	assert.Equal(t, "[inf, -inf] [Infinity, -Infinity]", got)
}

func TestStrftimeNow(t *testing.T) {
	got, err := render("{{ strftime_now('%d %b %Y, Monday 1 at %H:%M, 100%%') }}", nil)
	require.NoError(t, err)
	assert.Equal(t, "06 Jul 2024, Monday 1 at 15:04, 100%", got)
}

func FuzzRender(f *testing.F) {
	f.Add("{% for m in v %}\n  {%- set a = m.role | trim + '\\n' %}{{ a[1:] }}{# c #}{% endfor %}")
	f.Add("{% macro m(a, b=1) %}{{ a | tojson }}{% endmacro %}{% generation %}{{ m(v) }}{% endgeneration %}")
	f.Add("{{ dict(*v, a=1) ~ v | sort(attribute='role') ~ -1 }}{{ v is sequence }}{{ v[0].get('a') is sameas none }}")
	f.Fuzz(func(t *testing.T, source string) {
		text, err := render(source, []map[string]any{{"role": "user"}})
		require.LessOrEqual(t, len(text), 2*maxTextBytes)
		if err != nil {
			require.Empty(t, text)
		}
	})
}
