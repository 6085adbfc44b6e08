package imageset

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/text/unicode/norm"
)

const (
	maxClasses   = 1 << 24
	maxNameBytes = 4096
	nameCost     = 64 // the heap that a class takes, beside the bytes of its name
)

var errUnlabelled = errors.New("which marks an image as unlabelled; use data that has labels")

// A roster turns the labels of the data into the classes of the model.
type roster struct {
	limit   int
	model   []string
	numbers map[string]int // of the model's names, by spelling; -1 for one that is there twice
	data    []string       // nil if the data only numbers its classes
	bytes   int64
}

func newRoster(options Options) roster {
	r := roster{limit: cmp.Or(options.Classes, len(options.Names), maxClasses), model: options.Names, numbers: map[string]int{}}
	for number, name := range r.model {
		if _, twice := r.numbers[spelling(name)]; twice {
			number = -1
		}
		r.numbers[spelling(name)] = number
		r.bytes += int64(nameCost + len(name))
	}
	return r
}

// spelling is the same for a name after macOS has decomposed its accents, or JSON replaced what is not UTF-8.
func spelling(name string) string { return norm.NFC.String(string([]rune(name))) }

// name gives names to the data's next labels.
func (r *roster) name(names ...string) {
	r.data = append(r.data, names...)
	for _, name := range names {
		r.bytes += int64(nameCost + len(name))
	}
}

func (r *roster) heap() int64 { return r.bytes }

// names returns the names of the numbers that class returns.
func (r *roster) names() []string {
	if r.data != nil && r.model != nil {
		return r.model
	}
	return r.data[:min(len(r.data), r.limit)]
}

func (r *roster) class(label int64) (_ int32, err error) {
	switch {
	case label < 0:
		return 0, fmt.Errorf("the label is %d, %w", label, errUnlabelled)
	case r.data != nil && label >= int64(len(r.data)):
		return 0, fmt.Errorf("the label is %d, but the data names only classes 0 to %d; correct the label or the names", label, len(r.data)-1)
	case r.data != nil && r.model != nil:
		if label, err = r.match(int(label)); err != nil {
			return 0, err
		}
	}
	if label < int64(r.limit) {
		return int32(label), nil
	}
	if r.limit == maxClasses {
		return 0, fmt.Errorf("the label is %d, over the limit of %d; number the classes from 0", label, maxClasses-1)
	}
	var name string
	if r.data != nil && r.model == nil {
		name = fmt.Sprintf(" (%q)", r.data[label])
	}
	return 0, fmt.Errorf("the label is %d%s, and the model has classes 0 to %d; use a model with more classes, or data with fewer",
		label, name, r.limit-1)
}

// match returns the model's number for the name of a label.
func (r *roster) match(label int) (int64, error) {
	name := r.data[label]
	if label < len(r.model) && r.model[label] == name {
		return int64(label), nil
	}
	number, known := r.numbers[spelling(name)]
	switch {
	case !known:
		return 0, fmt.Errorf("the class %q is not one of the model's %d (%s); rename it, or remove its images", name, len(r.model), some(r.model))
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
