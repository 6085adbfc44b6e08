package safetensors

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Limits on the JSON of a header or an index, far above those of real models.
const (
	maxJSONBytes = 16 << 20
	maxKeys      = 200_000 // in one object
	maxKeyBytes  = 1024
)

// A parser reads JSON as it comes, so that what is not JSON is refused before it is held. Unlike json.Unmarshal it
// refuses a repeated key, of which two programs might believe different values.
type parser struct{ *json.Decoder }

// parseObject calls member for each key of the one object that r holds. member must read the key's value.
func parseObject(r io.Reader, member func(p parser, key string) error) error {
	p := parser{json.NewDecoder(r)}
	p.UseNumber()
	if err := p.object(func(key string) error { return member(p, key) }); err != nil {
		return err
	}
	if _, err := p.Token(); !errors.Is(err, io.EOF) {
		return errors.New("there is more after the JSON object")
	}
	return nil
}

func (p parser) object(member func(key string) error) error {
	if !p.next('{') {
		return errors.New("not a JSON object")
	}
	for seen := map[string]bool{}; p.More(); {
		key, err := p.text()
		switch {
		case err != nil:
			return fmt.Errorf("not a JSON object (%w)", err)
		case len(key) > maxKeyBytes || strings.ContainsRune(key, utf8.RuneError):
			return fmt.Errorf("the key %.40q is not UTF-8 of at most %d bytes", key, maxKeyBytes)
		case seen[key]:
			return fmt.Errorf("the key %q occurs twice", key)
		case len(seen) == maxKeys:
			return fmt.Errorf("there are more than %d keys", maxKeys)
		}
		seen[key] = true
		if err := member(key); err != nil {
			return err
		}
	}
	if !p.next('}') {
		return errors.New("not a JSON object: it has no end")
	}
	return nil
}

func (p parser) text() (string, error) {
	token, err := p.Token()
	s, ok := token.(string)
	if err == nil && !ok {
		err = errors.New("not a string")
	}
	return s, err
}

func (p parser) integers(most int) ([]int64, error) {
	refusal := func() error { return fmt.Errorf("not a list of at most %d integers", most) }
	if !p.next('[') {
		return nil, refusal()
	}
	list := []int64{}
	for p.More() {
		token, _ := p.Token() // One that is in error is no number.
		number, _ := token.(json.Number)
		n, err := strconv.ParseInt(string(number), 10, 64)
		if err != nil || len(list) == most {
			return nil, refusal()
		}
		list = append(list, n)
	}
	if !p.next(']') {
		return nil, refusal()
	}
	return list, nil
}

// skip passes over a value. The decoder limits its nesting.
func (p parser) skip() error { return p.Decode(new(ignored)) }

type ignored struct{}

func (ignored) UnmarshalJSON([]byte) error { return nil }

// next reads a token, and reports whether it is the given one.
func (p parser) next(want json.Delim) bool {
	token, err := p.Token()
	return err == nil && token == want
}
