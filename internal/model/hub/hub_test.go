package hub

import (
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func with(base, more files) files {
	all := maps.Clone(base)
	maps.Copy(all, more)
	return all
}

const index = weights + ".index.json"

func TestFetchesWhatIsWantedAndNoMore(t *testing.T) {
	adapter := files{AdapterConfig: "{}", "adapter_model.safetensors": "small"}
	sharded := files{Config: "{}", index: `{"weight_map":{"a":"1.safetensors","b":"2.safetensors"}}`, "1.safetensors": "a", "2.safetensors": "b"}
	for _, name := range Companions {
		sharded[name] = "" // They all share a blob.
	}
	for name, c := range map[string]struct {
		content files
		config  string
	}{"one file": {model, Config}, "many": {sharded, Config}, "adapter": {adapter, AdapterConfig}} {
		t.Run(name, func(t *testing.T) {
			serve(t, with(c.content, files{"pytorch_model.bin": "pickle", "3.safetensors": "stray"}))
			assert.Equal(t, files{c.config: "{}"}, resolve(t, "owner/model", ConfigOnly))
			assert.Equal(t, c.content, resolve(t, "owner/model", Whole))
		})
	}
}

func TestWeightsComeWithoutATokenizerOrAPickle(t *testing.T) {
	wanted := files{Config: "{}", weights: "tensors"}
	serve(t, with(wanted, files{"tokenizer.json": "words", "pytorch_model.bin": "pickle"}))
	assert.Equal(t, wanted, resolve(t, "owner/model", Weights))
}

func TestFillsTheCacheOnce(t *testing.T) {
	h := serve(t, model)
	progress := map[string][]int64{}
	dir, err := Resolve(t.Context(), "owner/model", Whole, func(file string, done, total int64) {
		assert.Len(t, model[file], int(total))
		progress[file] = append(progress[file], done)
	})
	require.NoError(t, err)
	assert.Equal(t, []int64{0, 2}, progress[Config])
	assert.IsIncreasing(t, progress[weights])
	assert.Contains(t, progress[weights], int64(len(model[weights])))
	assert.Equal(t, h.path("snapshots", first), dir)
	assert.Equal(t, files{"main": first}, contents(t, h.path("refs")))
	assert.Contains(t, contents(t, h.path(".no_exist", first)), "chat_template.jinja")

	h.heard()
	assert.Equal(t, model, resolve(t, "owner/model", Whole))
	for _, r := range h.heard() {
		assert.Equal(t, "HEAD config.json", r.Method+" "+filepath.Base(r.URL.Path))
	}
	require.NoError(t, os.RemoveAll(h.path("blobs")))
	assert.Equal(t, model, resolve(t, "owner/model", Whole), "links that dangle are mended")
}

func TestAllFilesComeFromOneCommit(t *testing.T) {
	h := serve(t, model)
	later := with(model, files{weights: "later"})
	dir, err := Resolve(t.Context(), "owner/model", Whole, func(string, int64, int64) { h.push(second, later) })
	require.NoError(t, err)
	assert.Equal(t, model, contents(t, dir))
	assert.Equal(t, later, resolve(t, "owner/model", Whole))
	assert.Equal(t, model, resolve(t, "owner/model@"+first, Whole))
	assert.Equal(t, later, resolve(t, "owner/model@refs/pr/1", Whole))
	assert.Equal(t, files{"1": second}, contents(t, h.path("refs", "refs", "pr")))
}

func TestCacheServesWithoutTheHub(t *testing.T) {
	variables := map[string]string{"HF_HUB_OFFLINE": "yes", "HF_HUB_ETAG_TIMEOUT": "0.05"}
	for want, handler := range map[string]http.HandlerFunc{
		"cannot be reached":                func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"HF_HUB_ETAG_TIMEOUT":              func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"answers 503":                      func(w http.ResponseWriter, _ *http.Request) { refuse(w, 503, "") },
		"does not answer as the hub would": func(http.ResponseWriter, *http.Request) {},
		"too many redirects":               func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, r.URL.Path, http.StatusFound) },
		"HF_HUB_OFFLINE":                   nil,
	} {
		t.Run(want, func(t *testing.T) {
			h := serve(t, model)
			resolve(t, "owner/model", Whole)
			h.heard()
			h.answer("HEAD", "", handler)
			if value, ok := variables[want]; ok {
				t.Setenv(want, value)
			}
			assert.Equal(t, model, resolve(t, "owner/model", Whole))
			assert.Equal(t, model, resolve(t, "owner/model@"+first, Whole))
			assert.Empty(t, h.waits)

			require.NoError(t, os.Remove(h.path("snapshots", first, weights)))
			assert.Contains(t, resolve(t, "owner/model", ConfigOnly), Config)
			assert.Regexp(t, `^there is no folder "owner/model", nor a whole model .*`+want, failure(t, "owner/model"))
			if handler == nil {
				assert.Empty(t, h.heard())
			}
		})
	}
}

func TestLocalPathsNeverReachTheHub(t *testing.T) {
	h := serve(t, model)
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll("owner/model", 0o700))
	require.NoError(t, os.WriteFile("owner/model/mine", nil, 0o600))
	assert.Equal(t, files{"mine": ""}, resolve(t, "owner/model", Whole))
	assert.Contains(t, failure(t, "owner/model/mine"), "is a file")
	for _, name := range []string{"", "./model", "../model", "/no/model", "~/model", "a/b/c", "runs/one/", "my model", "a--b", "a@", "a@../b", "a@b/../c"} {
		assert.Contains(t, failure(t, name), "there is no folder", name)
	}
	assert.Empty(t, h.heard())
}

func TestRefusalsHaveARemedy(t *testing.T) {
	h := serve(t, files{"README.md": ""})
	assert.Regexp(t, `no folder "runs/typo".*no such model.*if it is private, set HF_TOKEN`, failure(t, "runs/typo"))
	assert.Contains(t, failure(t, "owner/model@v9"), `no branch, tag or commit "v9"`)
	assert.Contains(t, failure(t, "owner/model"), "no config.json")
	for commit, c := range map[string]struct {
		more files
		want string
	}{
		"a": {files{"pytorch_model.bin": ""}, "does not have its weights as model.safetensors"},
		"b": {files{index: `{"weight_map":{"a":"gone.safetensors"}}`}, "no gone.safetensors, which its"},
		"c": {files{index: `{"weight_map":{"a":"../../refs/main"}}`}, "not the name of a file in the same folder"},
	} {
		h.push(strings.Repeat(commit, 40), with(c.more, files{Config: "{}"}))
		assert.Contains(t, failure(t, "owner/model"), c.want)
	}
	h.answer("HEAD", "", func(w http.ResponseWriter, _ *http.Request) { refuse(w, 403, "GatedRepo") })
	t.Setenv("HF_TOKEN", "hf_secret")
	message := failure(t, "owner/model")
	assert.Contains(t, message, "gated; ask for access at "+h.URL+"/owner/model, and check that your token")
	assert.NotContains(t, message, "hf_secret")
}

func TestStaleTokenIsNamed(t *testing.T) {
	h := serve(t, model)
	h.answer("HEAD", "", func(w http.ResponseWriter, _ *http.Request) { refuse(w, 401, "") })
	file := filepath.Join(h.cache, "..", "token")
	require.NoError(t, os.WriteFile(file, []byte("hf_secret"), 0o600))
	assert.Contains(t, failure(t, "owner/model"), "rejects the token in "+file)
	t.Setenv("HF_TOKEN", "hf_secret")
	message := failure(t, "owner/model")
	assert.Contains(t, message, "rejects the token in HF_TOKEN")
	assert.NotContains(t, message, "hf_secret")

	h.answer("GET", "/storage/", func(w http.ResponseWriter, _ *http.Request) { refuse(w, 401, "") })
	assert.NotContains(t, failure(t, "owner/model"), "rejects the token", "the storage never saw it")
	assert.Empty(t, h.waits)
}

func TestOnlyTheHubsOwnWordMarksAFileAbsent(t *testing.T) {
	h := serve(t, model)
	h.answer("HEAD", "tokenizer.json", func(w http.ResponseWriter, _ *http.Request) { refuse(w, 500, "") })
	assert.Contains(t, failure(t, "owner/model"), "downloading tokenizer.json")
	h.answer("HEAD", "tokenizer.json", http.NotFound)
	assert.NotContains(t, resolve(t, "owner/model", Whole), "tokenizer.json")
	h.answer("", "", nil)
	assert.Equal(t, model, resolve(t, "owner/model", Whole))
}

func TestTokenStaysAtTheEndpoint(t *testing.T) {
	h := serve(t, model)
	require.NoError(t, os.WriteFile(filepath.Join(h.cache, "..", "token"), []byte("\uFEFFhf_secret\r\n"), 0o600))
	resolve(t, "owner/model", Whole)
	tokens := map[string]bool{}
	for _, r := range h.heard() {
		tokens["http://"+r.Host+" "+r.Header.Get("Authorization")] = true
	}
	assert.Equal(t, map[string]bool{h.URL + " Bearer hf_secret": true, h.storage.URL + " ": true}, tokens)
}

func TestHeadersAreCheckedBeforeTheyBecomePaths(t *testing.T) {
	for _, c := range [][3]string{
		{"X-Repo-Commit", "../../escape", "gives the commit"},
		{"X-Repo-Commit", second, "gives the commit"},
		{"X-Linked-Etag", `"../../../escape"`, "gives the ETag"},
		{"X-Linked-Size", "-1", "gives the size"},
		{"X-Linked-Size", "4000000000000000000", "make room"},
	} {
		h := serve(t, model)
		h.answer("HEAD", weights, func(w http.ResponseWriter, _ *http.Request) {
			maps.Copy(w.Header(), http.Header{"X-Repo-Commit": {first}, "X-Linked-Etag": {first}, "X-Linked-Size": {"1"}})
			w.Header().Set(c[0], c[1])
		})
		assert.Contains(t, failure(t, "owner/model"), c[2])
		assert.NotContains(t, contents(t, h.path("snapshots", first)), weights)
	}
}
