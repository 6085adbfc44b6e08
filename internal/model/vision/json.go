package vision

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/zeroshard/zeroshard/internal/format/plaintext"
)

const maxConfigBytes = 16 << 20

// MarshalJSON returns config.json. A ResNet's is in timm's format.
func (c Config) MarshalJSON() ([]byte, error) { return json.Marshal(c.family().document(c)) }

func openConfig(path string) (c Config, err error) {
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		c, err = readConfig(file)
	}
	if opening, ok := errors.AsType[*os.PathError](err); ok {
		err = opening.Err // The rest would repeat the path.
	}
	if err != nil {
		return c, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// readConfig returns the Architecture even with an error, if the text names one.
func readConfig(r io.Reader) (Config, error) {
	text, err := io.ReadAll(io.LimitReader(plaintext.Decode(r), maxConfigBytes+1))
	if err != nil {
		return Config{}, err
	}
	if len(text) > maxConfigBytes {
		return Config{}, fmt.Errorf("it is over the limit of %d MiB", maxConfigBytes>>20)
	}
	var kind struct {
		Architecture string `json:"architecture"`
		ModelType    string `json:"model_type"`
	}
	if err := unmarshal(text, &kind); err != nil {
		return Config{}, err
	}
	family := familyOf(kind.Architecture)
	switch {
	case kind.Architecture == "" && kind.ModelType != "":
		return Config{}, fmt.Errorf("it describes a %.40q model in the format of transformers, not of timm", kind.ModelType)
	case family == nil:
		return Config{Architecture: kind.Architecture}, fmt.Errorf("the architecture is %.80q, which is not known", kind.Architecture)
	}
	c, err := family.parse(text)
	if c.Architecture = kind.Architecture; err != nil {
		return c, err
	}
	return c, c.validate()
}

func unmarshal(text []byte, into any) error {
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("it does not describe a model (%w)", err)
	}
	return nil
}
