package zero

// A tensorSet has a bit for each of an engine's tensors, up to the last that was added.
type tensorSet []byte

func (s tensorSet) has(t *tensor) bool { return t.index/8 < len(s) && s[t.index/8]&t.bit() != 0 }

func (s *tensorSet) add(t *tensor) {
	s.grow(t.index/8 + 1)
	(*s)[t.index/8] |= t.bit()
}

func (s tensorSet) remove(t *tensor) {
	if s.has(t) {
		s[t.index/8] &^= t.bit()
	}
}

func (s *tensorSet) merge(other tensorSet) {
	s.grow(len(other))
	for i, bits := range other {
		(*s)[i] |= bits
	}
}

func (s *tensorSet) grow(bytes int) { *s = append(*s, make([]byte, max(0, bytes-len(*s)))...) }

func (t *tensor) bit() byte { return 1 << (t.index % 8) }
