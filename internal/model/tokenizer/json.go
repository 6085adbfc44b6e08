package tokenizer

import (
	"encoding/json"
	"fmt"
	"io"
)

// A decoder walks a JSON text, and holds no more than maxPartBytes of it at a time.
type decoder struct {
	*json.Decoder
	source io.Reader
	read   int64
}

func newDecoder(r io.Reader) *decoder {
	d := &decoder{source: r}
	d.Decoder = json.NewDecoder(d)
	return d
}

// Read feeds the JSON decoder, whose offset stands still while it gathers a value.
func (d *decoder) Read(p []byte) (int, error) {
	if d.read-d.InputOffset() > maxPartBytes {
		return 0, fmt.Errorf("a value is over the limit of %d KiB", maxPartBytes>>10)
	}
	n, err := d.source.Read(p)
	d.read += int64(n)
	return n, err
}

// each calls read for every entry of the object or array that comes next.
func (d *decoder) each(open json.Delim, limit int, read func() error) error {
	first, err := d.Token()
	if err != nil {
		return err
	}
	if first != open {
		return fmt.Errorf("found %.40q in place of %v", fmt.Sprint(first), open)
	}
	for n := 0; d.More(); n++ {
		if n == limit {
			return fmt.Errorf("there are more entries than the limit of %d", limit)
		}
		if err := read(); err != nil {
			return err
		}
	}
	_, err = d.Token()
	return err
}

func (d *decoder) key() (string, error) {
	next, err := d.Token()
	name, _ := next.(string)
	return name, err
}

// fields reads an object. A field's target is a pointer to decode into, or a function
// that reads the value; a field with no target is skipped.
func (d *decoder) fields(targets map[string]any) error {
	const maxFields = 256
	seen := map[string]bool{}
	return d.each('{', maxFields, func() error {
		name, err := d.key()
		if err != nil {
			return err
		}
		if seen[name] {
			return fmt.Errorf("%.40q appears twice", name)
		}
		switch target := targets[name].(type) {
		case nil:
			return d.Decode(new(json.RawMessage))
		case func() error:
			err = target()
		default:
			err = d.Decode(target)
		}
		seen[name] = true
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	})
}
