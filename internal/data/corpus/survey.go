package corpus

import "slices"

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
