package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/zeroshard/zeroshard/internal/train/sizing"
)

// A path is empty only if its flag was not given, so an unset shell variable never selects a default.
type path string

func (p *path) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		return errors.New("the path is empty; name a file or a folder")
	}
	*p = path(text)
	return nil
}

// decimal reads an integer flag in base 10. Kong by itself takes 010 for 8.
func decimal[T int | uint64](parse func(string) (T, error)) kong.Option {
	return kong.TypeMapper(reflect.TypeFor[T](), kong.MapperFunc(func(ctx *kong.DecodeContext, target reflect.Value) error {
		var text string
		if err := ctx.Scan.PopValueInto("number", &text); err != nil {
			return err
		}
		n, err := parse(text)
		if err != nil {
			return fmt.Errorf("%q is not a whole number in base 10 that this flag can take", text)
		}
		target.Set(reflect.ValueOf(n))
		return nil
	}))
}

// A fraction is a number that is not negative, written as 0.03 or 8/255.
type fraction float64

func (f *fraction) UnmarshalText(text []byte) error {
	above, below, found := strings.Cut(string(text), "/")
	if !found {
		below = "1"
	}
	a, errA := strconv.ParseFloat(strings.TrimSpace(above), 64)
	b, errB := strconv.ParseFloat(strings.TrimSpace(below), 64)
	if cmp.Or(errA, errB) != nil || !within(a/b, 0, maxCount) {
		return fmt.Errorf("%q is not a size of change, such as 0.1 or 8/255", text)
	}
	*f = fraction(math.Abs(a / b))
	return nil
}

// A size is a positive number of bytes, written as 512MiB.
type size int64

func (s *size) UnmarshalText(text []byte) error {
	n, err := sizing.ParseBytes(string(text))
	*s = size(n)
	return err
}

// A deviceSize is a size, or "min".
type deviceSize size

func (s *deviceSize) UnmarshalText(text []byte) error {
	if string(text) == "min" {
		*s = sizing.Minimum
		return nil
	}
	return (*size)(s).UnmarshalText(text)
}

// A lossScale is a number, or "dynamic".
type lossScale struct {
	initial float64
	dynamic bool
}

// A pass's loss is a sum over its samples. So this start is, at a batch of 64, PyTorch's 65536 on their mean.
var dynamicScale = lossScale{1024, true}

func (s *lossScale) UnmarshalText(text []byte) error {
	if string(text) == "dynamic" {
		*s = dynamicScale
		return nil
	}
	scale, err := strconv.ParseFloat(string(text), 64)
	if err != nil || !within(scale, 0x1p-32, 0x1p32) {
		return fmt.Errorf("%q is neither dynamic nor a number from 2^-32 to 2^32, such as 128", text)
	}
	*s = lossScale{initial: scale}
	return nil
}

// within is false for NaN.
func within[T cmp.Ordered](x, lo, hi T) bool { return lo <= x && x <= hi }

// valueOr returns a flag's value if it was given.
func valueOr[T any](flag *T, otherwise T) T {
	if flag == nil {
		return otherwise
	}
	return *flag
}
