package jinja

import (
	"fmt"
	"maps"
	"slices"

	engine "github.com/ardanlabs/jinja"
)

// dictMethods stand in for the engine's, which a key of the same name hides, such as a JSON schema's "items".
var dictMethods = map[string]func(d *engine.Dict, args []value) value{
	"items": func(d *engine.Dict, _ []value) value { return pairs(d, d.Keys) },
	"keys":  func(d *engine.Dict, _ []value) value { return engine.FromGoValue(d.Keys) },
	"values": func(d *engine.Dict, _ []value) value {
		items := make([]value, len(d.Keys))
		for i, key := range d.Keys {
			items[i] = d.Data[key]
		}
		return engine.NewList(items)
	},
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

// keyOf returns the text under which the engine files a key.
func keyOf(v value) string {
	switch {
	case v.IsString():
		return v.AsString()
	case v.IsNone() || v.IsUndefined():
		return ""
	}
	return v.String()
}

func pairs(d *engine.Dict, keys []string) value {
	items := make([]value, len(keys))
	for i, key := range keys {
		items[i] = engine.NewList([]value{engine.NewString(key), d.Data[key]})
	}
	return engine.NewList(items)
}

func dictMethod(name string) function {
	return func(args []value, _ map[string]value) (value, error) {
		if !args[0].IsDict() {
			return value{}, fmt.Errorf("it calls %s() on a value that is not an object", name)
		}
		return dictMethods[name](args[0].AsDict(), args[1:]), nil
	}
}

// The names under which f(*list, **dict) passes the two to spread.
var spreadNames = map[string]string{"*": "__list", "**": "__dict"}

// spreadsAt reports whether word i is the * or ** before an argument.
func spreadsAt(words []string, i int) bool {
	return spreadNames[words[i]] != "" && (wordAt(words, i-1) == "(" || wordAt(words, i-1) == ",")
}

func spreads(t tag) bool {
	for i := range t.words {
		if spreadsAt(t.words, i) {
			return true
		}
	}
	return false
}

// spread calls its first argument with the others.
func spread(args []value, named map[string]value) (value, error) {
	f, args := args[0].AsCallable(), slices.Concat(args[1:], contents(named[spreadNames["*"]]))
	more, named := named[spreadNames["**"]], maps.Clone(named)
	for _, name := range spreadNames {
		delete(named, name)
	}
	if !more.IsUndefined() {
		maps.Copy(named, more.AsDict().Data)
	}
	return f.Fn(args, named)
}
