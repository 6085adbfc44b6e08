package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
)

// The names that transformers, peft and timm give to a model's files.
const (
	Config        = "config.json"
	AdapterConfig = "adapter_config.json"
	Stem          = "model" // of the weights: see [safetensors.OpenFolder]
	AdapterStem   = "adapter_model"
	Tokenizer     = "tokenizer.json"
)

var configs = []string{Config, AdapterConfig}

// Companions are the files that may go with a language model's weights, and that training does not change.
var Companions = []string{GenerationConfig, Tokenizer, "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"}

// GenerationConfig has the settings of transformers' generate, such as the tokens at which it stops.
const GenerationConfig = "generation_config.json"

// A snapshot is the cache's folder for one commit.
type snapshot struct {
	cache  cache
	commit string
	client *client // nil: what the cache lacks is taken not to exist
}

func (s snapshot) dir() string { return s.cache.snapshot(s.commit, "") }

// lastComplete returns the folder of the commit for which a revision last stood, or "" unless it has all that is wanted.
func (c cache) lastComplete(ctx context.Context, revision string, want Want) string {
	commit, known := c.commit(revision)
	if s := (snapshot{cache: c, commit: commit}); known && s.complete(ctx, want) == nil {
		return s.dir()
	}
	return ""
}

// complete fetches what is wanted. The weights come last, so that a snapshot which has them lacks nothing that was
// wanted with them.
func (s snapshot) complete(ctx context.Context, want Want) error {
	found, err := s.fetch(ctx, configs...)
	switch {
	case len(found) == 0:
		return cmp.Or(err, errNoConfig)
	case want == ConfigOnly:
		return nil
	case want == Weights:
		return s.fetchWeights(ctx, Stem)
	}
	if _, err := s.fetch(ctx, Companions...); err != nil {
		return err
	}
	stem := Stem
	if slices.Contains(found, AdapterConfig) {
		stem = AdapterStem
	}
	if want == AllButWeights {
		return s.findWeights(ctx, stem)
	}
	return s.fetchWeights(ctx, stem)
}

func (s snapshot) findWeights(ctx context.Context, stem string) error {
	files := []string{stem + safetensors.Suffix, stem + safetensors.IndexSuffix}
	if slices.ContainsFunc(files, func(file string) bool { return s.cache.has(s.commit, file) }) {
		return nil
	}
	for _, file := range files {
		if _, exists, err := s.ask(ctx, file); exists || err != nil {
			return err
		}
	}
	return noWeights(stem)
}

func noWeights(stem string) error {
	return fmt.Errorf("%w as %s%s", ErrNoWeights, stem, safetensors.Suffix)
}

func (s snapshot) fetchWeights(ctx context.Context, stem string) error {
	if found, err := s.fetch(ctx, stem+safetensors.Suffix); err != nil || len(found) > 0 {
		return err
	}
	index := stem + safetensors.IndexSuffix
	if found, err := s.fetch(ctx, index); len(found) == 0 {
		return cmp.Or(err, noWeights(stem))
	}
	files, err := safetensors.IndexedFiles(s.cache.snapshot(s.commit, index))
	if err != nil {
		return err
	}
	for _, file := range files {
		if found, err := s.fetch(ctx, file); len(found) == 0 {
			return cmp.Or(err, fmt.Errorf("it has no %s, which its %s names", file, index))
		}
	}
	return nil
}

// fetch brings into the snapshot those of the files that exist, and returns their names. With an error it returns none.
func (s snapshot) fetch(ctx context.Context, files ...string) (found []string, _ error) {
	for _, file := range files {
		if !s.cache.has(s.commit, file) {
			r, exists, err := s.ask(ctx, file)
			if exists {
				err = s.cache.add(ctx, r, s.client)
			}
			if err != nil {
				return nil, fmt.Errorf("downloading %s: %w", file, err)
			}
		}
		if s.cache.has(s.commit, file) {
			found = append(found, file)
		}
	}
	return found, nil
}

// ask finds a file on the hub.
func (s snapshot) ask(ctx context.Context, file string) (r remote, exists bool, err error) {
	if s.client == nil || s.cache.knownAbsent(s.commit, file) {
		return r, false, nil
	}
	err = retry(ctx, func() (err error) {
		r, err = s.client.ask(ctx, s.commit, file)
		return err
	})
	if absent, ok := errors.AsType[absence](err); ok {
		if absent.certain {
			s.cache.noteAbsent(s.commit, file)
		}
		return r, false, nil
	}
	return r, err == nil, err
}
