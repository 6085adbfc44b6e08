package hub

import (
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

type files = map[string]string

const weights = "model.safetensors"

var (
	first, second = strings.Repeat("1", 40), strings.Repeat("2", 40)
	model         = files{Config: "{}", "tokenizer.json": "tokens", weights: strings.Repeat("weights ", 100_000)}
)

// A fakeHub serves owner/model as the hub does: a small file after a redirect within its host, and a large one
// from storage on another.
type fakeHub struct {
	*httptest.Server
	storage *httptest.Server
	cache   string
	waits   []time.Duration // that the client would have made

	mu       sync.Mutex
	main     string
	commits  map[string]files
	requests []*http.Request
	tamper   func(w http.ResponseWriter, r *http.Request) (answered bool)
}

func clearEnvironment(t *testing.T) {
	for name := range strings.FieldsSeq(`HF_HOME HF_HUB_CACHE HUGGINGFACE_HUB_CACHE XDG_CACHE_HOME HF_TOKEN HUGGING_FACE_HUB_TOKEN
		HF_TOKEN_PATH HF_HUB_DISABLE_IMPLICIT_TOKEN HF_HUB_OFFLINE TRANSFORMERS_OFFLINE`) {
		t.Setenv(name, "")
		require.NoError(t, os.Unsetenv(name))
	}
}

// serve starts a hub, and points the environment at it and at an empty cache.
func serve(t *testing.T, content files) *fakeHub {
	h := &fakeHub{main: first, commits: map[string]files{first: content}}
	h.Server, h.storage = httptest.NewServer(h), httptest.NewServer(h)
	t.Cleanup(h.Close)
	t.Cleanup(h.storage.Close)
	before := shorten
	shorten = func(wait time.Duration) time.Duration {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.waits = append(h.waits, wait)
		return 0
	}
	t.Cleanup(func() { shorten = before })
	clearEnvironment(t)
	home := t.TempDir()
	h.cache = filepath.Join(home, "hub")
	t.Setenv("HF_HOME", home)
	t.Setenv("HF_ENDPOINT", h.URL+"/")
	t.Setenv("HF_HUB_ETAG_TIMEOUT", "60")
	t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "60")
	return h
}

func (h *fakeHub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	parts := strings.Split(r.URL.EscapedPath(), "/") // "", owner, model, route, revision, file
	route, commit, name := parts[3], parts[4], parts[5]
	h.mu.Lock()
	h.requests = append(h.requests, r)
	if commit == "main" || commit == "refs%2Fpr%2F1" {
		commit = h.main
	}
	tamper, all := h.tamper, h.commits[commit]
	h.mu.Unlock()
	if tamper != nil && tamper(w, r) {
		return
	}
	content, exists := all[name]
	w.Header().Set("X-Repo-Commit", commit)
	switch {
	case parts[1]+"/"+parts[2] != "owner/model":
		refuse(w, http.StatusUnauthorized, "")
	case all == nil:
		refuse(w, http.StatusNotFound, "RevisionNotFound")
	case !exists:
		refuse(w, http.StatusNotFound, "EntryNotFound")
	case route != "resolve":
		w.Header().Set("Etag", fmt.Sprintf(`W/"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content))))
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	case path.Ext(name) == ".safetensors":
		w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(content))))
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(content)))
		http.Redirect(w, r, h.storage.URL+"/owner/model/storage/"+commit+"/"+name, http.StatusFound)
	default:
		http.Redirect(w, r, "/owner/model/cached/"+commit+"/"+name, http.StatusTemporaryRedirect)
	}
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
}

// answer puts a handler in charge of the requests whose method and path contain some text. Nil ends that.
func (h *fakeHub) answer(method, text string, handler http.HandlerFunc) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tamper = func(w http.ResponseWriter, r *http.Request) bool {
		chosen := handler != nil && r.Method == method && strings.Contains(r.URL.Path, text)
		if chosen {
			handler(w, r)
		}
		return chosen
	}
}

func (h *fakeHub) push(commit string, content files) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.main, h.commits[commit] = commit, content
}

// heard returns the requests since it was last called.
func (h *fakeHub) heard() (requests []*http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	requests, h.requests = h.requests, nil
	return requests
}

func (h *fakeHub) path(parts ...string) string {
	return filepath.Join(h.cache, "models--owner--model", filepath.Join(parts...))
}

func contents(t *testing.T, dir string) files {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		require.ErrorIs(t, err, fs.ErrNotExist)
	}
	found := files{}
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		found[entry.Name()] = string(content)
	}
	return found
}

func resolve(t *testing.T, name string, want Want) files {
	t.Helper()
	dir, err := Resolve(t.Context(), name, want, nil)
	require.NoError(t, err)
	return contents(t, dir)
}

func failure(t *testing.T, name string) string {
	t.Helper()
	_, err := Resolve(t.Context(), name, Whole, nil)
	require.Error(t, err, name)
	require.NotContains(t, err.Error(), "\n")
	return err.Error()
}
