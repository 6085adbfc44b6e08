package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// none is the id of no token.
const none = -1

// A model is a vocabulary and its merges, in sorted tables, which take a third of the memory of maps.
type model struct {
	tokens []string // by id, as the file spells them
	sorted []int32  // ids, by spelling
	merges []merge  // by left, then right
	starts []int32  // by id: the first merge with that on the left

	// A word's first symbols are its bytes if byteLevel; otherwise its characters, or
	// failing that their bytes, or failing that the unknown token, or nothing.
	byteLevel, byteFallback bool
	bytes                   [256]int32
	characters              map[rune]int32
	unknown                 int32
	fuseUnknown             bool

	wholeWords bool             // a word that is in the vocabulary needs no merging
	joins      map[[2]rune]bool // the characters on either side of each merge's seam, unless byteLevel
}

// A merge makes a token of two. The lowest rank goes first.
type merge struct{ left, right, id, rank int32 }

func newModel(f *modelFile, byteLevel bool) (*model, error) {
	switch {
	case len(f.Tokens) == 0:
		return nil, errors.New("it has no vocabulary")
	case f.Dropout != 0 || f.SubwordPrefix != "" || f.WordSuffix != "":
		return nil, errors.New("BPE is not supported with dropout, continuing_subword_prefix or end_of_word_suffix")
	case f.Type == "" && f.Merges == nil:
		return nil, errors.New("its model has neither a type nor merges, and only BPE is supported")
	case f.ByteFallback && byteLevel:
		return nil, errors.New("byte_fallback is not supported with the pre-tokenizer ByteLevel")
	}
	m := &model{
		tokens: f.Tokens, byteLevel: byteLevel, byteFallback: f.ByteFallback, fuseUnknown: f.FuseUnknown, wholeWords: f.IgnoreMerges,
		characters: map[rune]int32{}, joins: map[[2]rune]bool{},
	}
	ids := make(map[string]int32, len(m.tokens))
	for id, text := range m.tokens {
		if text == "" {
			continue
		}
		if _, twice := ids[text]; twice {
			return nil, fmt.Errorf("the vocabulary has %.40q twice", text)
		}
		ids[text], m.sorted = int32(id), append(m.sorted, int32(id))
		if r, size := utf8.DecodeRuneInString(text); size == len(text) {
			m.characters[r] = int32(id)
		}
	}
	slices.SortFunc(m.sorted, func(a, b int32) int { return strings.Compare(m.tokens[a], m.tokens[b]) })
	var ok bool
	if m.unknown, ok = m.id(f.Unknown); !ok && f.Unknown != "" {
		return nil, fmt.Errorf("the vocabulary lacks the unk_token %.40q", f.Unknown)
	}
	for b := range m.bytes {
		name := fmt.Sprintf("<0x%02X>", b)
		if byteLevel {
			name = string(letterOf[b])
		}
		if m.bytes[b], ok = m.id(name); !ok && m.byteFallback {
			return nil, fmt.Errorf("the vocabulary lacks %s, which byte_fallback needs", name)
		}
	}
	return m, m.index(f.Merges, ids)
}

func (m *model) index(merges []spelledMerge, ids map[string]int32) error {
	m.merges = make([]merge, len(merges))
	for rank, s := range merges {
		left, right := s.token[:s.left], s.token[s.left:]
		var found [3]int32
		for i, text := range []string{left, right, s.token} {
			var ok bool
			if found[i], ok = ids[text]; !ok {
				return fmt.Errorf("the vocabulary lacks %.40q, which merge %d needs", text, rank+1)
			}
		}
		m.merges[rank] = merge{found[0], found[1], found[2], int32(rank)}
		if !m.byteLevel {
			m.joins[seam(left, right)] = true
		}
	}
	// Of a pair that is listed twice, the later counts.
	slices.SortFunc(m.merges, func(a, b merge) int { return int(cmp.Or(a.left-b.left, a.right-b.right, b.rank-a.rank)) })
	m.starts = make([]int32, len(m.tokens)+1)
	for _, each := range m.merges {
		m.starts[each.left+1]++
	}
	for id := range m.tokens {
		m.starts[id+1] += m.starts[id]
	}
	return nil
}

func seam(left, right string) [2]rune {
	a, _ := utf8.DecodeLastRuneInString(left)
	b, _ := utf8.DecodeRuneInString(right)
	return [2]rune{a, b}
}

func (m *model) id(text string) (int32, bool) {
	at, ok := slices.BinarySearchFunc(m.sorted, text, func(id int32, text string) int { return strings.Compare(m.tokens[id], text) })
	if !ok {
		return none, false
	}
	return m.sorted[at], true
}

func (m *model) merge(left, right int32) (merge, bool) {
	merges := m.merges[m.starts[left]:m.starts[left+1]]
	at, ok := slices.BinarySearchFunc(merges, right, func(each merge, right int32) int { return int(each.right - right) })
	if !ok {
		return merge{}, false
	}
	return merges[at], true
}

// canCut reports whether a word that is cut between a and b gives the same tokens, because no merge spans them.
func (m *model) canCut(a, b rune) bool {
	_, hasA := m.characters[a]
	_, hasB := m.characters[b]
	if m.byteLevel || m.wholeWords || !m.byteFallback && (!hasA || !hasB) {
		return false
	}
	// A merge would spell a fallback symbol like <0x0A>.
	if !hasA {
		a = '>'
	}
	if !hasB {
		b = '<'
	}
	return !m.joins[[2]rune{a, b}]
}
