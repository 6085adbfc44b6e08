package language

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/tokenizer"
)

// ErrNoEnd is the error of a model with no token to end a text.
var ErrNoEnd = errors.New("the model has no end token; set eos_token in its tokenizer_config.json, or eos_token_id in its config.json")

// StopTokens returns those at which generation ends, the tokenizer's own first. closing is what the chat template puts after
// a reply, if there is a chat: its first token ends a turn, unless that is ordinary text.
func (m *Model) StopTokens(tok *tokenizer.Tokenizer, closing []int32) (stops []int32, _ error) {
	listed, err := generationStops(m.Companion(hub.GenerationConfig))
	if err != nil {
		return nil, err
	}
	var ids []int32
	if end, ok := tok.End(); ok {
		ids = append(ids, end)
	}
	if len(closing) > 0 && tok.IsAdded(closing[0]) {
		ids = append(ids, closing[0])
	}
	for _, id := range slices.Concat(ids, m.Config.EndTokens, listed) {
		if id >= 0 && int(id) < m.Config.Vocab && !slices.Contains(stops, id) {
			stops = append(stops, id)
		}
	}
	if len(stops) == 0 {
		return nil, ErrNoEnd
	}
	return stops, nil
}

// generationStops returns the eos_token_id of a generation_config.json, if there is one.
func generationStops(path string) (ids []int32, err error) {
	if path == "" {
		return nil, nil
	}
	err = tokenizer.ReadFile(path, tokenizer.MaxConfigBytes, func(r io.Reader) error {
		var config struct {
			End json.RawMessage `json:"eos_token_id"`
		}
		if err := json.NewDecoder(r).Decode(&config); err != nil {
			return fmt.Errorf("it is not a JSON object (%w)", err)
		}
		if config.End == nil || json.Unmarshal(config.End, &ids) == nil {
			return nil
		}
		if ids = make([]int32, 1); json.Unmarshal(config.End, &ids[0]) != nil {
			return errors.New("its eos_token_id must be a token id or a list of them")
		}
		return nil
	})
	return ids, err
}
