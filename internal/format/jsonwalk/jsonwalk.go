// Package jsonwalk reads JSON an entry at a time, within limits that its caller sets. json.Unmarshal holds the whole
// text, and may take forty times as much for what it decodes, so it suits only a text that is known to be small.
package jsonwalk

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// MaxKeyBytes limits the keys of [Decoder.Object], which keeps them all.
const MaxKeyBytes = 1024

// A Decoder walks a JSON text. The function that a method calls for an entry must read that entry's value.
type Decoder struct {
	*json.Decoder
	source              io.Reader
	read, maxValueBytes int64
}

// NewDecoder returns a decoder that refuses to hold much more than maxValueBytes of r at a time.
func NewDecoder(r io.Reader, maxValueBytes int64) *Decoder {
	d := &Decoder{source: r, maxValueBytes: maxValueBytes}
	d.Decoder = json.NewDecoder(d)
	return d
}

// Read feeds the embedded decoder, whose offset stands still while it gathers a value.
func (d *Decoder) Read(p []byte) (int, error) {
	if d.read-d.InputOffset() > d.maxValueBytes {
		return 0, fmt.Errorf("a value is over the limit of %d KiB", d.maxValueBytes>>10)
	}
	n, err := d.source.Read(p)
	d.read += int64(n)
	return n, err
}

// Array reads an array of at most so many items.
func (d *Decoder) Array(most int, item func() error) error {
	return d.container('[', most, func(string) error { return item() })
}

// Entries reads an object of at most so many entries. It keeps none of their keys, which may repeat.
func (d *Decoder) Entries(most int, entry func(key string) error) error {
	return d.container('{', most, entry)
}

// Object is Entries, but refuses a repeated key, of which two programs might believe different values.
func (d *Decoder) Object(most int, entry func(key string) error) error {
	seen := map[string]bool{}
	return d.Entries(most, func(key string) error {
		switch {
		case len(key) > MaxKeyBytes || strings.ContainsRune(key, utf8.RuneError):
			return fmt.Errorf("the key %.40q is not UTF-8 of at most %d bytes", key, MaxKeyBytes)
		case seen[key]:
			return fmt.Errorf("the key %q appears twice", key)
		}
		seen[key] = true
		return entry(key)
	})
}

// Fields is Object for known keys. A key's target is a pointer to decode into, or a func() error that reads the value.
// A key with no target is skipped.
func (d *Decoder) Fields(most int, targets map[string]any) error {
	return d.Object(most, func(key string) (err error) {
		switch target := targets[key].(type) {
		case nil:
			return d.Skip()
		case func() error:
			err = target()
		default:
			err = d.Decode(target)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		return nil
	})
}

// Skip passes over a value without copying it. The embedded decoder limits its nesting.
func (d *Decoder) Skip() error { return d.Decode(new(ignored)) }

type ignored struct{}

func (ignored) UnmarshalJSON([]byte) error { return nil }

// CheckLengths passes over a value, which may hold most[0] others, each of which may hold most[1], and so on.
func (d *Decoder) CheckLengths(most ...int) error {
	first, err := d.Token()
	open, nests := first.(json.Delim)
	switch {
	case !nests:
		return err
	case len(most) == 0:
		return errors.New("it is nested too deeply")
	}
	return d.contents(open, most[0], func(string) error { return d.CheckLengths(most[1:]...) })
}

// End refuses anything but white space after the text's one object.
func (d *Decoder) End() error {
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return errors.New("something follows the JSON object")
	}
	return nil
}

var kinds = map[json.Delim]string{'{': "object", '[': "array"}

func (d *Decoder) container(open json.Delim, most int, entry func(key string) error) error {
	first, err := d.token(open)
	if err != nil {
		return err
	}
	if first != open {
		return fmt.Errorf("not a JSON %s: it starts with %.40q", kinds[open], fmt.Sprint(first))
	}
	return d.contents(open, most, entry)
}

// contents reads what follows an opening bracket, up to and with the closing one. An array's entries have no keys.
func (d *Decoder) contents(open json.Delim, most int, entry func(key string) error) (err error) {
	for n := 0; d.More(); n++ {
		if n == most {
			return fmt.Errorf("a JSON %s has more than %d entries, which is the limit", kinds[open], most)
		}
		key := json.Token("")
		if open == '{' {
			if key, err = d.token(open); err != nil {
				return err
			}
		}
		if err := entry(key.(string)); err != nil {
			return err
		}
	}
	_, err = d.token(open)
	return err
}

// token reads a bracket or a key that an object or an array must have.
func (d *Decoder) token(open json.Delim) (json.Token, error) {
	token, err := d.Token()
	if errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("not a JSON %s: it has no end (%w)", kinds[open], err)
	}
	return token, err
}
