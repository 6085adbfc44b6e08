package jinja

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The engine's own filters and methods that may be used. It has others, which are
// unbounded, or wrong in silence, or change a value, which transformers forbids.
var (
	engineFilters = strings.Fields(`abs capitalize count d default dictsort first float int items last length list lower
		max min reject rejectattr reverse safe select selectattr sort title unique upper`)
	engineMethods = strings.Fields("capitalize count cycle lower next title upper")
)

// The tests that take an argument, which Jinja allows without brackets.
var binaryTests = strings.Fields("eq equalto ge greaterthan gt in le lessthan lt ne sameas")

var nesting = map[string]int{"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}

func wordAt(words []string, i int) string {
	if 0 <= i && i < len(words) {
		return words[i]
	}
	return ""
}

// redirect turns the filters and methods that are not left to the engine into filters of this package.
// One that neither has is an error only if it is reached, since templates have branches for tools and images.
func redirect(words []string) (out []string, err error) {
	at := func(i int) string { return wordAt(words, i) }
	var open []int // where in out each bracket is that has not been closed
	for i := 0; i < len(words); i++ {
		w, name := words[i], at(i+1)
		filter, method := w == "|", w == "." && at(i+2) == "("
		switch {
		case strings.HasPrefix(w, "__"):
			return nil, fmt.Errorf("the name %.40s is not allowed, as it starts with two underscores", w)
		case spreadsAt(words, i) && len(open) > 0:
			if last := len(open) - 1; wordAt(out, open[last]-1) != "__spread" {
				out = slices.Insert(out, open[last], "|", "__spread")
				open[last] += 2
			}
			out = append(out, spreadNames[w], "=")
		case w == "*" || w == "**":
			out = append(out, "|", "__refuse('the operator "+w+"')", "+")
		case slices.Contains(binaryTests, w) && name != "" && nesting[name] == 0 && !strings.HasPrefix(name, "__") &&
			(at(i-1) == "is" || at(i-1) == "not" && at(i-2) == "is"):
			out = append(out, w, "(", name, ")")
			i++
		case method && dictMethods[name] != nil:
			out = append(out, "|", "__"+name)
			i++
		case filter && !slices.Contains(engineFilters, name) && (name != "map" || at(i+3) != "attribute"),
			method && !slices.Contains(engineMethods, name):
			if _, ok := filters[name]; !ok {
				out = append(out, "|", "__refuse("+quote(name)+")")
			} else {
				out = append(out, "|", "__"+name)
			}
			i++
		default:
			if nesting[w] > 0 {
				open = append(open, len(out))
			} else if nesting[w] < 0 && len(open) > 0 {
				open = open[:len(open)-1]
			}
			out = append(out, w)
		}
	}
	return out, nil
}

// checkSlices refuses a slice with both a step and bounds, for which the engine allocates by the bounds alone.
func checkSlices(words []string) error {
	type bracket struct{ at, colons int }
	var open []bracket
	for i, w := range words {
		switch last := len(open) - 1; {
		case w == "[" || w == "{":
			open = append(open, bracket{at: i})
		case last < 0:
		case w == "]" || w == "}":
			open = open[:last]
		case w == ":" && words[open[last].at] == "[":
			if open[last].colons++; open[last].colons == 2 && i != open[last].at+2 {
				return errors.New("a slice with a step is supported only as [::step]")
			}
		}
	}
	return nil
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
