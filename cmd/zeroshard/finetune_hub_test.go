package main

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

// publish serves a folder as any model of a hub with an empty cache. It counts the downloads of weights.
func publish(t *testing.T, dir string) *atomic.Int32 {
	t.Helper()
	downloads := new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		file := filepath.Join(dir, filepath.Base(r.URL.Path))
		content, err := os.ReadFile(file)
		w.Header().Set("X-Repo-Commit", strings.Repeat("1", 40))
		if err != nil {
			http.NotFound(w, r)
			return
		}
		if r.Method == http.MethodGet && filepath.Ext(file) == ".safetensors" {
			downloads.Add(1)
		}
		w.Header().Set("Etag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
		http.ServeFile(w, r, file)
	}))
	t.Cleanup(server.Close)
	t.Setenv("HF_ENDPOINT", server.URL)
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "0")
	return downloads
}

// This test changes the environment, and so cannot be parallel.
func TestRefusalsComeBeforeSlowSteps(t *testing.T) {
	model, chats := tinyModel(t, "gpt2"), saved(t, "a.jsonl", conversations(1, 4))
	unreadable := saved(t, "a.jsonl", "{")
	for want, c := range map[string]struct{ model, data, flags string }{
		"the least that would do": {model, unreadable, "--memory 1MiB"},
		"has no tokenizer.json":   {damagedCopy(t, model, remove("tokenizer.json")), unreadable, ""},
		"model.safetensors":       {damagedCopy(t, model, remove("model.safetensors")), unreadable, ""},
		"chat template":           {damagedCopy(t, model, remove("tokenizer_config.json")), chats, ""},
		"line 1":                  {model, unreadable, ""},
	} {
		downloads := publish(t, c.model)
		for _, name := range []string{"owner/model", c.model} {
			assert.Contains(t, fail(t, statusFailed, tuning(name, c.data, t.TempDir(), c.flags)), want)
		}
		assert.Zero(t, downloads.Load(), want)
	}

	writeFile(t, filepath.Join(model, "added_tokens.json"), "{}")
	downloads := publish(t, model)
	fetched := tune(t, "owner/model", chats, "--seq 64")
	assert.True(t, tune(t, model, chats, "--seq 64").sameBits(fetched))
	assert.FileExists(t, filepath.Join(fetched.dir, "added_tokens.json"))
	assert.EqualValues(t, 1, downloads.Load())
}
