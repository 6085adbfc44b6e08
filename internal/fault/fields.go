// Package fault has the errors that every layer makes: bad fields of an options struct, refusals of a known kind, and panics.
package fault

import (
	"errors"
	"fmt"
	"math"
	"strings"
)

// Fields collects every bad field, so that a user mends them all at once.
type Fields []string

// That records a field, with its value and what it should be, unless ok.
func (f *Fields) That(ok bool, field string, value any, want string) {
	if !ok {
		*f = append(*f, fmt.Sprintf("%s is %v, but must be %s", field, value, want))
	}
}

// NonNegative records a field that is negative, infinite or NaN.
func (f *Fields) NonNegative(field string, value float64) {
	f.That(value >= 0 && !math.IsInf(value, 1), field, value, "finite and not negative")
}

// UpTo records a field that is negative, NaN or above most.
func (f *Fields) UpTo(field string, value, most float64) {
	if value > most && !math.IsInf(value, 1) {
		f.That(false, field, value, fmt.Sprint("at most ", most))
	}
	f.NonNegative(field, value)
}

// Nested records the error of a field that validates itself.
func (f *Fields) Nested(field string, err error) {
	if err != nil {
		*f = append(*f, field+": "+err.Error())
	}
}

// Err returns the faults on one line, or nil if there are none.
func (f *Fields) Err() error {
	const most = 10
	switch n := len(*f); {
	case n == 0:
		return nil
	case n > most:
		return fmt.Errorf("%s; and %d more", strings.Join((*f)[:most], "; "), n-most)
	}
	return errors.New(strings.Join(*f, "; "))
}
