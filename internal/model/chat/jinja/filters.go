package jinja

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	engine "github.com/ardanlabs/jinja"
)

// filters also serve as the string methods of the same names.
var filters = map[string]function{
	"trim":       stripper(strings.TrimFunc),
	"strip":      stripper(strings.TrimFunc),
	"lstrip":     stripper(strings.TrimLeftFunc),
	"rstrip":     stripper(strings.TrimRightFunc),
	"startswith": affixTest(strings.HasPrefix),
	"endswith":   affixTest(strings.HasSuffix),
	"split":      split,
	"replace":    replace,
	"join":       join,
	"tojson":     toJSON,
	"string": func(args []value, _ map[string]value) (value, error) {
		text, err := str(args[0])
		return engine.NewString(text), err
	},
}

// argument returns an optional argument, given by place or by name.
func argument(args []value, named map[string]value, at int, name string) (value, bool) {
	v := named[name]
	if at < len(args) {
		v = args[at]
	}
	return v, !v.IsUndefined() && !v.IsNone()
}

func stripper(trim func(string, func(rune) bool) string) function {
	return func(args []value, named map[string]value) (value, error) {
		drop := isSpace
		if chars, ok := argument(args, named, 1, "chars"); ok {
			drop = func(r rune) bool { return strings.ContainsRune(chars.AsString(), r) }
		}
		text, err := str(args[0])
		return engine.NewString(trim(text, drop)), err
	}
}

func affixTest(has func(text, affix string) bool) function {
	return func(args []value, _ map[string]value) (value, error) {
		affixes := args[1:2]
		if args[1].IsList() {
			affixes = contents(args[1])
		}
		return engine.NewBool(slices.ContainsFunc(affixes, func(affix value) bool { return has(args[0].AsString(), affix.AsString()) })), nil
	}
}

func split(args []value, named map[string]value) (value, error) {
	text, parts := args[0].AsString(), maxRange+1
	most, limited := argument(args, named, 2, "maxsplit")
	if limited && most.AsInt() >= 0 {
		parts = int(min(most.AsInt(), maxRange)) + 1
	}
	var pieces []string
	if separator, ok := argument(args, named, 1, "sep"); ok {
		pieces = strings.SplitN(text, separator.AsString(), parts)
	} else {
		for text = strings.TrimLeftFunc(text, isSpace); text != ""; {
			end := strings.IndexFunc(text, isSpace)
			if end < 0 || len(pieces) == parts-1 {
				end = len(text)
			}
			pieces, text = append(pieces, text[:end]), strings.TrimLeftFunc(text[end:], isSpace)
		}
	}
	if len(pieces) > maxRange {
		return value{}, fmt.Errorf("a text is split into more parts than the limit of %d", maxRange)
	}
	return engine.FromGoValue(pieces), nil
}

func replace(args []value, named map[string]value) (value, error) {
	text, from, to, times := args[0].AsString(), args[1].AsString(), args[2].AsString(), -1
	if count, ok := argument(args, named, 3, "count"); ok {
		times = int(count.AsInt())
	}
	if len(text)+strings.Count(text, from)*(len(to)-len(from)) > maxTextBytes {
		return value{}, errTooLong
	}
	return engine.NewString(strings.Replace(text, from, to, times)), nil
}

// join takes the items first as a filter, and the separator first as a method.
func join(args []value, named map[string]value) (value, error) {
	items, separator := args[0], engine.NewString("")
	if given, ok := argument(args, named, 1, "d"); ok {
		separator = given
	}
	if items.IsString() {
		items, separator = separator, items
	}
	var out strings.Builder
	for i, item := range items.AsList().Items {
		if key, ok := argument(args, named, 2, "attribute"); ok {
			item, _ = item.AsDict().Get(key.AsString())
		}
		text, err := str(item)
		if err != nil {
			return value{}, err
		}
		if i > 0 {
			out.WriteString(separator.AsString())
		}
		if out.WriteString(text); out.Len() > maxTextBytes {
			return value{}, errTooLong
		}
	}
	return engine.NewString(out.String()), nil
}

var (
	directive = regexp.MustCompile(`%.?`)
	layouts   = map[string]string{
		"%Y": "2006", "%y": "06", "%m": "01", "%d": "02", "%B": "January", "%b": "Jan", "%A": "Monday", "%a": "Mon",
		"%H": "15", "%I": "03", "%M": "04", "%S": "05", "%p": "PM", "%%": "%",
	}
)

func strftime(now time.Time, format string) (_ value, err error) {
	text := directive.ReplaceAllStringFunc(format, func(code string) string {
		if layouts[code] == "" {
			err = fmt.Errorf("strftime_now is not supported with %q", code)
		}
		return now.Format(layouts[code])
	})
	return engine.NewString(text), err
}

// dictMethods stand in for the engine's, which a key of the same name hides, such as a JSON schema's "items".
var dictMethods = map[string]func(d *engine.Dict, args []value) value{
	"items":  func(d *engine.Dict, _ []value) value { return pairs(d) },
	"keys":   func(d *engine.Dict, _ []value) value { return engine.FromGoValue(d.Keys) },
	"values": func(d *engine.Dict, _ []value) value { return engine.NewList(valuesAt(d, d.Keys)) },
	"get": func(d *engine.Dict, args []value) value {
		if item, ok := d.Get(keyOf(args[0])); ok {
			return item
		}
		if len(args) > 1 {
			return args[1]
		}
		return engine.None()
	},
}

func dictMethod(name string) function {
	return func(args []value, _ map[string]value) (value, error) {
		if !args[0].IsDict() {
			return value{}, fmt.Errorf("it calls %s() on a value that is not an object", name)
		}
		return dictMethods[name](args[0].AsDict(), args[1:]), nil
	}
}
