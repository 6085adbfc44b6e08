package hub

import (
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func sendHalf(w http.ResponseWriter) {
	_, _ = io.WriteString(w, model[weights][:len(model[weights])/2])
	_ = http.NewResponseController(w).Flush()
}

func stallHalfway(w http.ResponseWriter, r *http.Request) {
	sendHalf(w)
	<-r.Context().Done()
}

func send(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

func TestFailedDownloadLeavesNothing(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"broke off after 400000 of 800000": func(w http.ResponseWriter, _ *http.Request) { sendHalf(w); panic(http.ErrAbortHandler) },
		"broke off after 5 of":             send("short"),
		"more came":                        send(model[weights] + "!"),
		"came damaged":                     send(strings.ToUpper(model[weights])),
		"nothing came for the 200ms of HF_HUB_DOWNLOAD_TIMEOUT": stallHalfway,
		"cannot be reached .nothing came":                       func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"does not have the file":                                http.NotFound,
	} {
		t.Run(want, func(t *testing.T) {
			h := serve(t, with(model, files{weights: "earlier"}))
			earlier, blobs := resolve(t, "owner/model", Whole), contents(t, h.path("blobs"))
			h.push(second, model)
			h.answer("GET", "/storage/", handler)
			if strings.Contains(want, "nothing came") {
				t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.2")
			}
			assert.Regexp(t, "^owner/model: downloading model.safetensors: .*"+want, failure(t, "owner/model"))
			assert.Equal(t, blobs, contents(t, h.path("blobs")))
			assert.NotContains(t, contents(t, h.path("snapshots", second)), weights)
			t.Setenv("HF_HUB_OFFLINE", "1")
			assert.Equal(t, earlier, resolve(t, "owner/model", Whole))
		})
	}
}

func TestSmallFilesAreVerifiedToo(t *testing.T) {
	serve(t, model).answer("GET", modelConfig, send("[]"))
	assert.Contains(t, failure(t, "owner/model"), "came damaged")
}

func TestInterruptedDownloadLeavesNothing(t *testing.T) {
	h := serve(t, model)
	h.answer("GET", "/storage/", stallHalfway)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := Resolve(ctx, "owner/model", Whole, func(file string, done, _ int64) {
		if file == weights && done > 0 {
			cancel()
		}
	})
	require.ErrorIs(t, err, context.Canceled)
	assert.Len(t, contents(t, h.path("blobs")), len(model)-1)
}

func TestTakesOverFromAKilledProcess(t *testing.T) {
	if os.Getenv("HUB_TEST_CHILD") != "" {
		resolve(t, "owner/model", Whole)
		return
	}
	h := serve(t, model)
	h.answer("GET", "/storage/", stallHalfway)
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "HUB_TEST_CHILD=1")
	require.NoError(t, child.Start())
	require.Eventually(t, func() bool {
		halves, _ := filepath.Glob(h.path("blobs", strings.Repeat("?", 64)+".*"+incomplete))
		return len(halves) > 0
	}, time.Minute, time.Millisecond)

	waiting, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := Resolve(waiting, "owner/model", Whole, func(file string, _, _ int64) { t.Errorf("%s is another's to download", file) })
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	assert.NotContains(t, contents(t, h.path("snapshots", first)), weights)

	h.answer("", "", nil)
	assert.Equal(t, model, resolve(t, "owner/model", Whole))
	for name := range contents(t, h.path("blobs")) {
		assert.Regexp(t, etagPattern, name)
	}
}

func TestManyAtOnceDownloadOnce(t *testing.T) {
	h := serve(t, model)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			dir, err := Resolve(t.Context(), "owner/model", Whole, nil)
			assert.NoError(t, err)
			assert.FileExists(t, filepath.Join(dir, weights))
		})
	}
	all.Wait()
	downloads := 0
	for _, r := range h.heard() {
		downloads += strings.Count(r.URL.Path, "/storage/")
	}
	assert.Equal(t, 1, downloads)
}

func TestUnwritableCache(t *testing.T) {
	h := serve(t, model)
	require.NoError(t, os.WriteFile(h.cache, nil, 0o600))
	assert.Contains(t, failure(t, "owner/model"), "set HF_HUB_CACHE to a writable folder")
}
