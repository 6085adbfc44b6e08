package jinja

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	engine "github.com/ardanlabs/jinja"
)

// A printer writes values as Python's repr does, or as its json.dumps.
type printer struct {
	strings.Builder
	json, ascii, sorted bool
	comma, colon        string
	newline, indent     string
}

// str is Python's str.
func str(v value) (string, error) {
	switch {
	case v.IsString():
		return v.AsString(), nil
	case v.IsUndefined():
		return "", nil
	}
	p := printer{comma: ", ", colon: ": "}
	err := p.print(v, 0)
	return p.String(), err
}

func toJSON(args []value, named map[string]value) (value, error) {
	p := printer{json: true, comma: ", ", colon: ": "}
	ascii, _ := argument(args, named, 1, "ensure_ascii")
	sorted, _ := argument(args, named, 4, "sort_keys")
	p.ascii, p.sorted = ascii.IsTruthy(), sorted.IsTruthy()
	if indent, ok := argument(args, named, 2, "indent"); ok {
		if indent.IsInt() {
			indent = engine.NewString(strings.Repeat(" ", int(min(max(indent.AsInt(), 0), maxDepth+1))))
		}
		if p.comma, p.newline, p.indent = ",", "\n", indent.AsString(); len(p.indent) > maxDepth {
			return value{}, fmt.Errorf("an indent is over the limit of %d", maxDepth)
		}
	}
	if pair, ok := argument(args, named, 3, "separators"); ok {
		p.comma, p.colon = pair.AsList().Get(0).AsString(), pair.AsList().Get(1).AsString()
	}
	err := p.print(args[0], 0)
	return engine.NewString(p.String()), err
}

func (p *printer) print(v value, depth int) error {
	switch {
	case p.Len() > maxTextBytes:
		return errTooLong
	case depth > maxDepth:
		return errTooDeep
	case v.IsList():
		return p.printAll("[]", nil, contents(v), depth)
	case v.IsDict():
		keys := v.AsDict().OrderedKeys()
		if p.sorted {
			slices.Sort(keys)
		}
		return p.printAll("{}", keys, valuesAt(v.AsDict(), keys), depth)
	case v.IsString():
		p.printString(v.AsString())
	case isLargeInteger(v):
		p.WriteString(v.AsCallable().Name)
	case v.IsFloat() && p.json:
		p.WriteString(strings.Replace(formatFloat(v.AsFloat()), "inf", "Infinity", 1))
	case v.IsFloat():
		p.WriteString(formatFloat(v.AsFloat()))
	case v.IsUndefined() || v.IsCallable():
		return errors.New("it writes out a field that the conversation lacks")
	case v.IsNone() && p.json:
		p.WriteString("null")
	case p.json:
		p.WriteString(strings.ToLower(v.String()))
	default:
		p.WriteString(v.String())
	}
	return nil
}

func (p *printer) printAll(brackets string, keys []string, items []value, depth int) error {
	p.WriteByte(brackets[0])
	for i, item := range items {
		if i > 0 {
			p.WriteString(p.comma)
		}
		p.WriteString(p.newline + strings.Repeat(p.indent, depth+1))
		if keys != nil {
			p.printString(keys[i])
			p.WriteString(p.colon)
		}
		if err := p.print(item, depth+1); err != nil {
			return err
		}
	}
	if len(items) > 0 {
		p.WriteString(p.newline + strings.Repeat(p.indent, depth))
	}
	return p.WriteByte(brackets[1])
}

func (p *printer) printString(text string) {
	mark := '\''
	if p.json || strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		mark = '"'
	}
	p.WriteRune(mark)
	for _, r := range text {
		switch short := strings.IndexRune("\n\r\t\b\f", r); {
		case r == mark || r == '\\':
			p.WriteString(`\` + string(r))
		case short >= 0 && (p.json || short < 3):
			p.WriteString(`\` + "nrtbf"[short:short+1])
		case p.json && (r < ' ' || p.ascii && r > '~'):
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(p, `\u%04x`, unit)
			}
		case p.json || unicode.IsPrint(r):
			p.WriteRune(r)
		case r <= unicode.MaxLatin1:
			fmt.Fprintf(p, `\x%02x`, r)
		default:
			p.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	p.WriteRune(mark)
}

// formatFloat is Python's repr of a float.
func formatFloat(f float64) string {
	switch size := math.Abs(f); {
	case math.IsInf(f, 0):
		return strings.ToLower(strings.TrimPrefix(fmt.Sprint(f), "+"))
	case size != 0 && (size < 1e-4 || size >= 1e16):
		return strconv.FormatFloat(f, 'e', -1, 64)
	case f == math.Trunc(f):
		return strconv.FormatFloat(f, 'f', 1, 64)
	}
	return strconv.FormatFloat(f, 'f', -1, 64)
}
