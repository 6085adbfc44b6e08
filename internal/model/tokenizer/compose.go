package tokenizer

import (
	"cmp"
	"slices"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// composable holds the characters that the normaliser of tokenizers knows. It leaves later ones alone.
var composable = rangetable.Assigned("9.0.0")

// composed returns the piece in Unicode's form NFC. The norm package cannot do all of it:
// it knows later characters, and it puts a joiner into any run of more than 30 marks.
func (p piece) composed() piece {
	w := rewriter{source: p}
	for from := 0; from < len(p.text); {
		start := from + norm.NFC.QuickSpanString(p.text[from:])
		if start-from == len(p.text) {
			return p
		}
		for start > from && !startsCluster(p.text[start:]) {
			_, size := utf8.DecodeLastRuneInString(p.text[:start])
			start -= size
		}
		w.keep(from, start)
		for from = start; from < len(p.text) && (from == start || !startsCluster(p.text[from:])); {
			_, size := utf8.DecodeRuneInString(p.text[from:])
			from += size
		}
		w.put(string(composeCluster(p.text[start:from])), from-1)
	}
	return w.piece()
}

// startsCluster reports whether normalising leaves the text independent of what comes before it.
func startsCluster(text string) bool {
	return text == "" || norm.NFC.PropertiesString(text).BoundaryBefore()
}

// composeCluster decomposes, puts each run of marks in order, and joins what it can to the base before.
func composeCluster(text string) []rune {
	var parts []rune
	for _, r := range text {
		if unicode.Is(composable, r) {
			parts = append(parts, []rune(norm.NFD.String(string(r)))...)
		} else {
			parts = append(parts, r)
		}
	}
	for from, to := 0, 0; to <= len(parts); to++ {
		if to == len(parts) || markClass(parts[to]) == 0 {
			slices.SortStableFunc(parts[from:to], func(a, b rune) int { return cmp.Compare(markClass(a), markClass(b)) })
			from = to + 1
		}
	}
	out, base := parts[:0], -1
	for _, r := range parts {
		if last := len(out) - 1; base >= 0 && (base == last || markClass(out[last]) < markClass(r)) {
			if both, ok := composePair(out[base], r); ok {
				out[base] = both
				continue
			}
		}
		if markClass(r) == 0 {
			base = len(out)
		}
		out = append(out, r)
	}
	return out
}

// markClass is the canonical combining class, which is 0 for a base.
func markClass(r rune) uint8 {
	if !unicode.Is(composable, r) {
		return 0
	}
	return norm.NFC.PropertiesString(string(r)).CCC()
}

func composePair(base, mark rune) (rune, bool) {
	pair := string(base) + string(mark)
	text := norm.NFC.String(pair)
	both, size := utf8.DecodeRuneInString(text)
	// The norm package looks a pair up by the low 16 bits of each, so its answer needs checking.
	return both, size == len(text) && unicode.Is(composable, both) && norm.NFD.String(text) == norm.NFD.String(pair)
}
