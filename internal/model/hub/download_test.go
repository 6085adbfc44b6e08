package hub

import (
	"context"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"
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

func TestFailedDownloadMakesNoBlob(t *testing.T) {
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
			left := contents(t, h.path("blobs"))
			maps.DeleteFunc(left, func(name, _ string) bool { return strings.HasSuffix(name, paused) })
			assert.Equal(t, blobs, left)
			assert.NotContains(t, contents(t, h.path("snapshots", second)), weights)
			t.Setenv("HF_HUB_OFFLINE", "1")
			assert.Equal(t, earlier, resolve(t, "owner/model", Whole))
		})
	}
}

func TestSmallFilesAreVerifiedToo(t *testing.T) {
	serve(t, model).answer("GET", Config, send("[]"))
	assert.Contains(t, failure(t, "owner/model"), "came damaged")
}

// interrupt cancels a download when half of the weights have come.
func (h *fakeHub) interrupt(t *testing.T) {
	h.answer("GET", "/storage/", stallHalfway)
	defer h.answer("", "", nil)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := Resolve(ctx, "owner/model", Whole, func(file string, done, _ int64) {
		if file == weights && done == 400_000 {
			cancel()
		}
	})
	require.ErrorIs(t, err, context.Canceled)
	h.heard()
}

// ranges returns what was asked of the storage since heard was last called.
func (h *fakeHub) ranges() (ranges []string) {
	for _, r := range h.heard() {
		if strings.Contains(r.URL.Path, "/storage/") {
			ranges = append(ranges, r.Header.Get("Range"))
		}
	}
	return ranges
}

func TestInterruptedDownloadGoesOn(t *testing.T) {
	h := serve(t, model)
	h.interrupt(t)
	assert.Equal(t, model, resolve(t, "owner/model", Whole))
	assert.Equal(t, []string{"bytes=400000-"}, h.ranges())
	assert.Len(t, contents(t, h.path("blobs")), len(model))
}

func TestDamagedStartIsFetchedAgain(t *testing.T) {
	h := serve(t, model)
	h.interrupt(t)
	halves, _ := filepath.Glob(h.path("blobs", "*"+paused))
	require.Len(t, halves, 1)
	require.NoError(t, os.WriteFile(halves[0], make([]byte, 9), 0o600))
	assert.Equal(t, model, resolve(t, "owner/model", Whole))
	assert.Equal(t, []string{"bytes=9-", ""}, h.ranges())
}

func TestDownloadsWhereThereAreNoLocks(t *testing.T) {
	before := awaitLock
	awaitLock = func(*flock.Flock, context.Context, time.Duration) (bool, error) { return false, syscall.ENOSYS }
	t.Cleanup(func() { awaitLock = before })
	h := serve(t, model)
	h.interrupt(t)

	// While one goes on from there, another starts and finishes.
	var overtake sync.Once
	dir, err := Resolve(t.Context(), "owner/model", Whole, func(string, int64, int64) {
		overtake.Do(func() { assert.Equal(t, model, resolve(t, "owner/model", Whole)) })
	})
	require.NoError(t, err)
	assert.Equal(t, model, contents(t, dir))
	assert.Equal(t, []string{"", "bytes=400000-"}, h.ranges())
	assert.Len(t, contents(t, h.path("blobs")), len(model))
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
		return len(halves) > 0 && hasSize(halves[0], 400_000)
	}, time.Minute, time.Millisecond)

	waiting, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := Resolve(waiting, "owner/model", Whole, func(file string, _, _ int64) { t.Errorf("%s is another's to download", file) })
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	assert.NotContains(t, contents(t, h.path("snapshots", first)), weights)

	h.answer("", "", nil)
	h.heard()
	assert.Equal(t, model, resolve(t, "owner/model", Whole))
	assert.Equal(t, []string{"bytes=400000-"}, h.ranges())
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
	assert.Len(t, h.ranges(), 1)
}

func TestUnwritableCache(t *testing.T) {
	h := serve(t, model)
	require.NoError(t, os.WriteFile(h.cache, nil, 0o600))
	assert.Contains(t, failure(t, "owner/model"), "set HF_HUB_CACHE to a writable folder")
}
