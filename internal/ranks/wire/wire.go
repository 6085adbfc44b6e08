// Package wire encodes the small headers that ranks exchange. Ranks run the same code and trust one another,
// so a message has no field tags, and reading past its end gives zeros.
package wire

import (
	"encoding/binary"
	"errors"
)

// A Writer is a message being built.
type Writer []byte

// Uint appends a number.
func (w *Writer) Uint(v uint64) { *w = binary.AppendUvarint(*w, v) }

// Int appends numbers; small ones that are not negative take one byte.
func (w *Writer) Int(values ...int) {
	for _, v := range values {
		w.Uint(uint64(v))
	}
}

// Bool appends a flag.
func (w *Writer) Bool(v bool) {
	if v {
		w.Uint(1)
	} else {
		w.Uint(0)
	}
}

// Bytes appends b and its length.
func (w *Writer) Bytes(b []byte) {
	w.Int(len(b))
	*w = append(*w, b...)
}

// Text appends s and its length.
func (w *Writer) Text(s string) { w.Bytes([]byte(s)) }

// Fault appends an error's text, or the lack of one.
func (w *Writer) Fault(err error) {
	if w.Bool(err != nil); err != nil {
		w.Text(err.Error())
	}
}

// A Reader is what is left of a message.
type Reader []byte

// Uint takes a number.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(*r)
	*r = (*r)[max(n, 0):]
	return v
}

// Int takes a number.
func (r *Reader) Int() int { return int(r.Uint()) }

// Bool takes a flag.
func (r *Reader) Bool() bool { return r.Uint() != 0 }

// Bytes takes a slice, which shares the message's memory.
func (r *Reader) Bytes() []byte {
	n := r.Uint()
	b := (*r)[:min(n, uint64(len(*r)))]
	*r = (*r)[len(b):]
	return b
}

// Text takes a string.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Fault takes an error, of which only the text has travelled.
func (r *Reader) Fault() error {
	if !r.Bool() {
		return nil
	}
	return errors.New(r.Text())
}
