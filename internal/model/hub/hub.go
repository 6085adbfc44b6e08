// Package hub finds a model's folder: a local one, or a snapshot from the Hugging Face hub in the cache that it
// shares with Python's huggingface_hub, whose HF_* variables it honours.
//
// The client is our own: gomlx/go-huggingface verifies no checksum, cannot resume, and cannot use Python's cache offline.
package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Want says how much of a model is needed.
type Want int

const (
	// Whole is the configuration, the safetensors weights, and whichever of the tokenizer's files the model has.
	Whole Want = iota
	// ConfigOnly is config.json, or an adapter's adapter_config.json.
	ConfigOnly
	// Weights is the configuration and the safetensors weights, for a model that reads no text.
	Weights
	// AllButWeights is Whole without the weights, which must exist.
	AllButWeights
)

// Resolve returns the folder of a model. That is model itself if it is a folder, which is not looked into. Otherwise
// model is a name on the hub, such as "openai-community/gpt2" or "gpt2@main", and what the cache lacks is downloaded,
// all from one commit. If the hub will not say which commit that is, the cache's last one serves.
// Failures that may pass are retried, and a download goes on from where it broke, even in another process.
//
// progress may be nil. It is called on the caller's goroutine as each download begins and as its bytes arrive.
func Resolve(ctx context.Context, model string, want Want, progress func(file string, done, total int64)) (dir string, err error) {
	switch info, err := os.Stat(model); {
	case err == nil && info.IsDir():
		return model, nil
	case err == nil:
		return "", fmt.Errorf("%s is a file; give the folder that holds the model", model)
	case !errors.Is(err, fs.ErrNotExist):
		return "", err
	}
	name, ok := parseName(model)
	if !ok {
		return "", fmt.Errorf("there is no folder %q; give a model's folder, or its name on the hub, such as openai-community/gpt2", model)
	}
	settings, err := readSettings()
	if err != nil {
		return "", err
	}
	if progress == nil {
		progress = func(string, int64, int64) {}
	}
	client, cache := newClient(settings, name.repo, progress), cache{settings.cache, name.repo}
	defer client.close()

	var commit string
	err = retry(ctx, func() (err error) {
		if commit, err = client.commit(ctx, name.revision); err == nil {
			return nil
		}
		if dir = cache.lastComplete(ctx, name.revision, want); dir != "" { // which is not worth a wait to replace
			return nil
		}
		return err
	})
	switch {
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	case dir != "":
		return dir, nil
	case err != nil:
		return "", fmt.Errorf("there is no folder %q, nor a whole model of that name in %s, and %w", model, settings.cache, err)
	}
	s := snapshot{cache, commit, client}
	if err := s.complete(ctx, want); err != nil {
		return "", fmt.Errorf("%s: %w", model, err)
	}
	cache.noteCommit(name.revision, commit) // Only now, so that a failure leaves an earlier snapshot in use.
	return s.dir(), nil
}

// Whatever becomes part of a path in the cache matches one of these first.
var (
	repoPattern     = regexp.MustCompile(`^(\w([\w.-]{0,94}\w)?/)?\w([\w.-]{0,94}\w)?$`)
	revisionPattern = regexp.MustCompile(`^\w[\w.+-]{0,127}(/\w[\w.+-]{0,127}){0,7}$`)
	commitPattern   = regexp.MustCompile(`^[0-9a-f]{40}$`)
	etagPattern     = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
)

// A name is a repository on the hub, and a branch, tag or commit of it.
type name struct{ repo, revision string }

func parseName(text string) (n name, ok bool) {
	if n.repo, n.revision, ok = strings.Cut(text, "@"); !ok {
		n.revision = "main"
	}
	return n, repoPattern.MatchString(n.repo) && revisionPattern.MatchString(n.revision) && filepath.IsLocal(n.revision) &&
		!strings.Contains(n.repo, separator) && !strings.Contains(text, "..")
}
