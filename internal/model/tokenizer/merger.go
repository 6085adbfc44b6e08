package tokenizer

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// The cache holds about 1 MiB of ordinary text's words, and under 4 MiB at worst.
const (
	maxCachedWords = 1 << 13
	maxCachedBytes = 32
)

// A token is an id, and where its text ends in the word.
type token struct{ id, end int32 }

// A symbol is a token in a linked list, which merging shortens.
type symbol struct {
	token
	before, after int32
}

// A merger turns words into tokens, for one goroutine at a time.
type merger struct {
	*model
	cache   map[string][]token
	symbols []symbol
	queue   queue
	result  []token
}

// encode returns a word's tokens, which are valid until the next call.
func (m *merger) encode(word string) []token {
	if tokens, ok := m.cache[word]; ok {
		return tokens
	}
	m.result = m.result[:0]
	if id, ok := m.whole(word); ok {
		m.result = append(m.result, token{id, int32(len(word))})
	} else {
		m.initSymbols(word)
		m.mergeAll()
	}
	if len(word) <= maxCachedBytes {
		if len(m.cache) == maxCachedWords {
			clear(m.cache)
		}
		m.cache[strings.Clone(word)] = slices.Clone(m.result)
	}
	return m.result
}

func (m *merger) whole(word string) (int32, bool) {
	if !m.wholeWords || len(word) > maxTokenBytes {
		return none, false
	}
	if m.byteLevel {
		word = spell(word)
	}
	return m.id(word)
}

// initSymbols lists a word's first symbols.
func (m *merger) initSymbols(word string) {
	m.symbols = slices.Grow(m.symbols[:0], len(word))
	wasUnknown := false
	push := func(id int32, end int) {
		n, unknown := int32(len(m.symbols)), id == none
		if unknown {
			id = m.unknown
		}
		switch {
		case id == none:
		case unknown && wasUnknown && m.fuseUnknown:
			m.symbols[n-1].end = int32(end)
		default:
			m.symbols = append(m.symbols, symbol{token{id, int32(end)}, n - 1, n + 1})
		}
		wasUnknown = unknown
	}
	for at, r := range word {
		end := at + utf8.RuneLen(r)
		if id, ok := m.characters[r]; ok && !m.byteLevel {
			push(id, end)
		} else if m.byteLevel || m.byteFallback {
			for ; at < end; at++ {
				push(m.bytes[word[at]], at+1)
			}
		} else {
			push(none, end)
		}
	}
}

// mergeAll applies the merge of the lowest rank, leftmost first, until none applies.
func (m *merger) mergeAll() {
	n := int32(len(m.symbols))
	// Each merge takes one from the queue and offers two. Growing as needed would take far more for a long word.
	m.queue, m.result = slices.Grow(m.queue, 2*int(n)), slices.Grow(m.result, int(n))
	mergeAt := func(at int32) (merge, bool) {
		if at < 0 || m.symbols[at].id == none || m.symbols[at].after == n {
			return merge{}, false
		}
		return m.merge(m.symbols[at].id, m.symbols[m.symbols[at].after].id)
	}
	offer := func(at int32) {
		if found, ok := mergeAt(at); ok {
			m.queue.push(found.rank, at)
		}
	}
	for at := range n {
		offer(at)
	}
	for len(m.queue) > 0 {
		rank, at := m.queue.pop()
		found, ok := mergeAt(at)
		if !ok || found.rank != rank {
			continue // one of the two has been merged since
		}
		left := &m.symbols[at]
		right := &m.symbols[left.after]
		left.token, left.after, right.id = token{found.id, right.end}, right.after, none
		if left.after < n {
			m.symbols[left.after].before = at
		}
		offer(left.before)
		offer(at)
	}
	for at := int32(0); at < n; at = m.symbols[at].after {
		m.result = append(m.result, m.symbols[at].token)
	}
}

// A queue is a binary heap of merges, by rank and then by place. container/heap would allocate for each.
type queue []uint64

func (q *queue) push(rank, at int32) {
	*q = append(*q, uint64(rank)<<32|uint64(at))
	for h, i := *q, len(*q)-1; i > 0 && h[i] < h[(i-1)/2]; i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
}

func (q *queue) pop() (rank, at int32) {
	h, n := *q, len(*q)-1
	least := h[0]
	h[0], *q = h[n], h[:n]
	for i, child := 0, 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && h[child+1] < h[child] {
			child++
		}
		if h[i] <= h[child] {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	return int32(least >> 32), int32(uint32(least))
}
