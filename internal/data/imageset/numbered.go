package imageset

import (
	"cmp"
	"slices"
	"strconv"
)

// renumber gives their labels to classes whose names are all numbers, where the data states no order and the model has no
// names to match. They were read in the order of text, in which 10 comes before 2. The images keep that order, which is
// part of the fingerprint.
func (b *builder) renumber() {
	read := b.roster.data
	values := numbersOf(read)
	if values == nil || b.roster.model != nil {
		return
	}
	order := slices.Clone(read)
	slices.SortStableFunc(order, func(x, y string) int { return cmp.Compare(values[x], values[y]) })
	labels := positions(order)
	switch earlier := b.options.Order; {
	case len(earlier) <= b.roster.limit && includes(earlier, read) && (b.options.heldOut || len(earlier) == len(read)):
		order, labels = earlier, positions(earlier)
	case b.options.heldOut && len(read) < b.options.Classes && values[order[len(order)-1]] < b.options.Classes:
		b.note("Warning: the model only numbers its classes, so the names of the classes in %s are taken for those numbers.", b.Name)
		order, labels = nil, values
	}
	b.roster.data = order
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
