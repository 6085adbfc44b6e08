package jinja

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	engine "github.com/ardanlabs/jinja"
)

// exactFilters give Python's answers where the engine gives others. Only an exact template calls them.
var exactFilters = map[string]func(args []value, named map[string]value) value{
	"dictsort": dictSort,
	"sort":     sortList,
	"standIn":  standIn,
	"newDict":  newDict,
}

// exactly rewrites a tag's words, once redirected, to call exactFilters and to give ~ its operands as texts.
func exactly(words []string) (out []string) {
	operandEnds := map[int]bool{}
	for i := 0; i < len(words); i++ {
		w := words[i]
		switch {
		case w == "dict" && wordAt(words, i-1) != "." && (wordAt(words, i+1) == "(" || wordAt(words, i+2) == "__spread"):
			i += slices.Index(words[i:], "(")
			w = "__newDict(" + quote(strings.Join(argumentNames(words, i), " ")) + ","
		case w == "~":
			out = append(out, "|", "__string")
			operandEnds[endOfOperand(words, i+1)] = true
		case w == "is":
			test := wordAt(words, i+1)
			if test == "not" {
				test = wordAt(words, i+2)
			}
			if slices.Contains(strings.Fields("sequence iterable number integer"), test) {
				out = append(out, "|", "__standIn("+quote(test)+")")
			}
		case (w == "dictsort" || w == "sort") && wordAt(words, i-1) == "|":
			w = "__" + w
		}
		if out = append(out, w); operandEnds[i+1] {
			out = append(out, "|", "__string")
		}
	}
	return out
}

// endOfOperand returns the index after the value that starts at i, with its attributes, subscripts, calls and filters.
func endOfOperand(words []string, i int) int {
	if sign := wordAt(words, i); sign == "-" || sign == "+" {
		return -1 // a filter would bind before the sign
	}
	for i = skip(words, i); ; {
		switch wordAt(words, i) {
		case ".", "|":
			i += 2
		case "(", "[":
			i = skip(words, i)
		case "%", "/", "//":
			return -1 // or before the arithmetic
		default:
			return i
		}
	}
}

// skip returns the index after the word at i, or after the bracket that closes it.
func skip(words []string, i int) int {
	for depth := 0; i < len(words); {
		depth += nesting[words[i]]
		if i++; depth <= 0 {
			break
		}
	}
	return i
}

// argumentNames lists the named arguments of the call whose bracket opens at i.
func argumentNames(words []string, i int) (names []string) {
	end := skip(words, i)
	for i++; i < end; i = skip(words, i) {
		if wordAt(words, i+1) == "=" {
			names = append(names, words[i])
		}
	}
	return names
}

// newDict is Python's dict, given first the order of its named arguments.
func newDict(args []value, named map[string]value) value {
	dict := engine.NewDict()
	update := func(from value) {
		if from.IsList() {
			for _, pair := range contents(from) {
				dict.AsDict().Set(keyOf(pair.AsList().Get(0)), pair.AsList().Get(1))
			}
			return
		}
		for _, key := range from.AsDict().Keys {
			dict.AsDict().Set(key, from.AsDict().Data[key])
		}
	}
	for _, from := range slices.Concat(args[1:], contents(named[spreadNames["*"]])) {
		update(from)
	}
	for name := range strings.FieldsSeq(args[0].AsString()) {
		if name == spreadNames["**"] {
			update(named[name])
		} else if name != spreadNames["*"] {
			dict.AsDict().Set(name, named[name])
		}
	}
	return dict
}

// standIn returns a value of which the engine's test says what Jinja's says of the given one.
func standIn(args []value, _ map[string]value) value {
	switch v, test := args[0], args[1].AsString(); {
	case isLargeInteger(v), test == "number" && v.IsBool():
		return engine.NewInt(0)
	case (test == "sequence" || test == "iterable") && (v.IsString() || v.IsDict() || v.IsUndefined()):
		return engine.NewList(nil)
	}
	return args[0]
}

func dictSort(args []value, named map[string]value) value {
	sensitive, _ := argument(args, named, 1, "case_sensitive")
	by, given := argument(args, named, 2, "by")
	reverse, _ := argument(args, named, 3, "reverse")
	at := 0
	if given && by.AsString() == "value" {
		at = 1
	}
	items := contents(pairs(args[0].AsDict()))
	return sorted(items, func(pair value) value { return pair.AsList().Get(at) }, sensitive.IsTruthy(), reverse.IsTruthy())
}

func sortList(args []value, named map[string]value) value {
	reverse, _ := argument(args, named, 1, "reverse")
	sensitive, _ := argument(args, named, 2, "case_sensitive")
	path, nested := argument(args, named, 3, "attribute")
	items := contents(args[0])
	if args[0].IsDict() {
		items = contents(engine.FromGoValue(args[0].AsDict().Keys))
	}
	return sorted(items, func(item value) value {
		if nested {
			for name := range strings.SplitSeq(keyOf(path), ".") {
				item = member(item, name)
			}
		}
		return item
	}, sensitive.IsTruthy(), reverse.IsTruthy())
}

func member(v value, name string) value {
	if at, err := strconv.Atoi(name); err == nil && v.IsList() {
		return v.AsList().Get(at)
	}
	return v.AsDict().Data[name]
}

func sorted(items []value, key func(value) value, sensitive, reverse bool) value {
	return engine.NewList(slices.SortedStableFunc(slices.Values(items), func(a, b value) int {
		if reverse {
			a, b = b, a
		}
		return compare(key(a), key(b), sensitive)
	}))
}

func compare(a, b value, sensitive bool) int {
	number := func(v value) float64 {
		if v.IsInt() {
			return float64(v.AsInt())
		}
		return v.AsFloat()
	}
	switch {
	case a.IsList():
		return slices.CompareFunc(a.AsList().Items, b.AsList().Items, func(a, b value) int { return compare(a, b, true) })
	case a.IsNumber():
		return cmp.Compare(number(a), number(b))
	case sensitive:
		return cmp.Compare(a.AsString(), b.AsString())
	}
	return cmp.Compare(strings.ToLower(a.AsString()), strings.ToLower(b.AsString()))
}
