package corpus

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// A Set is a list of samples on disk. Its methods are safe for concurrent use.
type Set struct {
	tokens  *os.File // an int32 each, with its bits inverted if it is not to be learned
	ends    *os.File // for each example, an int64 that counts the tokens up to its end
	seq     int
	samples int
	stats   Stats
	survey  Survey

	fingerprint uint64
}

// A Kind is what a Set was made of.
type Kind string

// The kinds, in words fit to follow a count.
const (
	Documents     Kind = "documents"
	Completions   Kind = "prompts with completions"
	Conversations Kind = "conversations"
)

// Stats describe a Set.
type Stats struct {
	Kind      Kind  `json:"kind"`
	Rows      int64 `json:"rows"`      // documents or examples read
	Tokens    int64 `json:"tokens"`    // in all samples
	Predicted int64 `json:"predicted"` // of those, the ones that the loss counts
	Truncated int64 `json:"truncated"` // examples cut short, and kept
	Dropped   int64 `json:"dropped"`   // examples left out, because cutting them left nothing to learn
	Longest   int   `json:"longest"`   // the tokens in the longest sample
}

// Len returns the number of samples, which is at least one.
func (s *Set) Len() int { return s.samples }

// Seq returns the most tokens that a sample was allowed.
func (s *Set) Seq() int { return s.seq }

// Stats describes the set.
func (s *Set) Stats() Stats { return s.stats }

// Fingerprint tells apart sets whose tokens differ, or where their examples end, or which tokens are learned. The names
// and formats of the files do not enter. Checkpoints hold it, so it must never change.
func (s *Set) Fingerprint() uint64 { return s.fingerprint }

// Close frees the set's disk space.
func (s *Set) Close() error { return errors.Join(s.tokens.Close(), s.ends.Close()) }

// NoLabel is the label of a position that predicts nothing.
const NoLabel = -1

// A Batch holds samples end to end.
type Batch struct {
	Lengths []int
	Tokens  []int32
	Labels  []int32 // the token that each position predicts, which is the next of its sample, or NoLabel
}

// Batch reads samples. No indices give an empty batch.
func (s *Set) Batch(indices []int) (b Batch, _ error) {
	for _, index := range indices {
		lo, hi, err := s.span(index)
		sample := make([]int32, hi-lo)
		if err := cmp.Or(err, readAt(s.tokens, 4*lo, sample)); err != nil {
			return Batch{}, fmt.Errorf("reading sample %d: %w", index, err)
		}
		b.Lengths = append(b.Lengths, len(sample))
		for i, stored := range sample {
			if i > 0 && stored >= 0 {
				b.Labels[len(b.Labels)-1] = stored
			}
			b.Tokens, b.Labels = append(b.Tokens, max(stored, ^stored)), append(b.Labels, NoLabel)
		}
	}
	return b, nil
}

// Lengths returns the number of tokens in each of some samples.
func (s *Set) Lengths(indices []int) ([]int, error) {
	lengths := make([]int, len(indices))
	for i, index := range indices {
		lo, hi, err := s.span(index)
		if err != nil {
			return nil, fmt.Errorf("reading sample %d: %w", index, err)
		}
		lengths[i] = int(hi - lo)
	}
	return lengths, nil
}

// span returns where a sample lies among the tokens.
func (s *Set) span(index int) (lo, hi int64, _ error) {
	if index < 0 || index >= s.samples {
		return 0, 0, fmt.Errorf("there are only %d", s.samples)
	}
	span := []int64{int64(index) * int64(s.seq), min(int64(index+1)*int64(s.seq), s.stats.Tokens)}
	if s.stats.Kind != Documents {
		// An example starts where the one before it ends, and the first at 0, as a window does.
		if err := readAt(s.ends, 8*int64(max(0, index-1)), span[max(0, 1-index):]); err != nil {
			return 0, 0, err
		}
	}
	return span[0], span[1], nil
}

func readAt[T int32 | int64](f *os.File, offset int64, values []T) error {
	return binary.Read(io.NewSectionReader(f, offset, int64(binary.Size(values))), binary.LittleEndian, values)
}

// A Survey says how rows were read, for the user to check.
type Survey struct {
	Used    []string // the fields that were learnt from, in the order that they were first met
	Ignored []string // the others, sorted
}

// maxNamed bounds both lists, whatever the rows have.
const maxNamed = 24

func (s *Survey) add(r *record) {
	for _, name := range r.used {
		if !slices.Contains(s.Used, name) && len(s.Used) < maxNamed {
			s.Used = append(s.Used, name)
		}
	}
	for name := range r.row {
		if at, found := slices.BinarySearch(s.Ignored, name); !found {
			s.Ignored = slices.Insert(s.Ignored, at, name)
		}
	}
	s.Ignored = slices.DeleteFunc(s.Ignored, func(name string) bool { return slices.Contains(s.Used, name) })
	s.Ignored = s.Ignored[:min(len(s.Ignored), maxNamed)]
}

// Survey returns how the set's rows were read. It is empty if there were only text files.
func (s *Set) Survey() Survey { return s.survey }
