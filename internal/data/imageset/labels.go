package imageset

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"
)

const (
	maxClasses   = 1 << 24
	maxNameBytes = 4096
	nameCost     = 64 // the heap that a class takes, beside the bytes of its name
)

var errUnlabelled = errors.New("which marks an image as unlabelled; use data that has labels")

// A labelMap turns the labels of the data into the classes of the model.
type labelMap struct {
	limit   int
	model   []string
	numbers map[string]int // of the model's names, by spelling; -1 for one that is there twice
	data    []string       // nil if the data only numbers its classes
	bytes   int64          // of heap
}

func newLabelMap(options Options) labelMap {
	m := labelMap{limit: cmp.Or(options.Classes, len(options.Names), maxClasses), model: options.Names, numbers: map[string]int{}}
	for number, name := range m.model {
		if _, twice := m.numbers[spelling(name)]; twice {
			number = -1
		}
		m.numbers[spelling(name)] = number
		m.bytes += int64(nameCost + len(name))
	}
	return m
}

// spelling is the same for a name after macOS has decomposed its accents, or JSON replaced what is not UTF-8.
func spelling(name string) string { return norm.NFC.String(string([]rune(name))) }

// name gives names to the data's next labels.
func (m *labelMap) name(names ...string) {
	m.data = append(m.data, names...)
	for _, name := range names {
		m.bytes += int64(nameCost + len(name))
	}
}

// names returns the names of the numbers that class returns.
func (m *labelMap) names() []string {
	if m.data != nil && m.model != nil {
		return m.model
	}
	return m.data[:min(len(m.data), m.limit)]
}

func (m *labelMap) class(label int64) (_ int32, err error) {
	switch {
	case label < 0:
		return 0, fmt.Errorf("the label is %d, %w", label, errUnlabelled)
	case m.data != nil && label >= int64(len(m.data)):
		return 0, fmt.Errorf("the label is %d, but the data names only classes 0 to %d; correct the label or the names", label, len(m.data)-1)
	case m.data != nil && m.model != nil:
		if label, err = m.match(int(label)); err != nil {
			return 0, err
		}
	}
	if label < int64(m.limit) {
		return int32(label), nil
	}
	if m.limit == maxClasses {
		return 0, fmt.Errorf("the label is %d, over the limit of %d; number the classes from 0", label, maxClasses-1)
	}
	var name string
	if m.data != nil && m.model == nil {
		name = fmt.Sprintf(" (%q)", m.data[label])
	}
	return 0, fmt.Errorf("the label is %d%s, and the model has classes 0 to %d; use a model with more classes, or data with fewer",
		label, name, m.limit-1)
}

// match returns the model's number for the name of a label.
func (m *labelMap) match(label int) (int64, error) {
	name := m.data[label]
	if label < len(m.model) && m.model[label] == name {
		return int64(label), nil
	}
	number, known := m.numbers[spelling(name)]
	switch {
	case !known:
		return 0, fmt.Errorf("the class %q is not one of the model's %d (%s); rename it, or remove its images", name, len(m.model), some(m.model))
	case number < 0:
		return 0, fmt.Errorf("the model has several classes called %q; give the data the model's classes, in their order", name)
	}
	return int64(number), nil
}

// some quotes the first few of a list.
func some(names []string) string {
	const few = 4
	var quoted []string
	for _, name := range names[:min(few, len(names))] {
		quoted = append(quoted, fmt.Sprintf("%q", name))
	}
	if len(names) > few {
		quoted = append(quoted, "...")
	}
	return strings.Join(quoted, ", ")
}

// renumber gives their labels to classes whose names are all numbers, where the data states no order and the model has no
// names to match. They were read in the order of text, in which 10 comes before 2. The images keep that order, which is
// part of the fingerprint.
func (b *builder) renumber() {
	read := b.labelMap.data
	values := numbersOf(read)
	if values == nil || b.labelMap.model != nil {
		return
	}
	order := slices.Clone(read)
	slices.SortStableFunc(order, func(x, y string) int { return cmp.Compare(values[x], values[y]) })
	labels := positions(order)
	switch earlier := b.options.Order; {
	case len(earlier) <= b.labelMap.limit && includes(earlier, read) && (b.options.heldOut || len(earlier) == len(read)):
		order, labels = earlier, positions(earlier)
	case b.options.heldOut && len(read) < b.options.Classes && values[order[len(order)-1]] < b.options.Classes:
		b.note("Warning: the model only numbers its classes, so the names of the classes in %s are taken for those numbers.", b.Name)
		order, labels = nil, values
	}
	b.labelMap.data = order
	for i, label := range b.labels {
		b.labels[i] = int32(labels[read[label]])
		b.classes = max(b.classes, int(b.labels[i])+1)
	}
}

// numbersOf returns the number that each name is, or nil unless there are names and all are numbers.
func numbersOf(names []string) map[string]int {
	if len(names) == 0 {
		return nil
	}
	values := map[string]int{}
	for _, name := range names {
		value, err := strconv.ParseUint(name, 10, 63)
		if err != nil {
			return nil
		}
		values[name] = int(value)
	}
	return values
}

func positions(names []string) map[string]int {
	at := make(map[string]int, len(names))
	for i, name := range names {
		at[name] = i
	}
	return at
}

func includes(all, names []string) bool {
	at := positions(all)
	return !slices.ContainsFunc(names, func(name string) bool { _, found := at[name]; return !found })
}

// noteGuesses says where only their order ties the data's classes to the model's. A wrong order would give a low score,
// and no other sign.
func (b *builder) noteGuesses() {
	switch data, model := b.labelMap.data, b.labelMap.model; {
	case data == nil && model != nil:
		b.note("Warning: %s only numbers its classes, so 0, 1 and so on are taken for the model's %s.", b.Name, some(model))
	case data == nil || model != nil:
	case b.options.heldOut:
		b.note("Warning: the model only numbers its classes, so 0, 1 and so on are taken for %s in %s.", some(data), b.Name)
	case b.classes < b.options.Classes:
		b.note("%s has %d classes, which are taken in order for the first of the model's %d.", b.Name, b.classes, b.options.Classes)
	}
}
