package hub

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// failOnce puts a handler in charge of the request with a number, counted from 1.
func (h *fakeHub) failOnce(number int, handler http.HandlerFunc) {
	var count atomic.Int64
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tamper = func(w http.ResponseWriter, r *http.Request) bool {
		chosen := count.Add(1) == int64(number)
		if chosen {
			handler(w, r)
		}
		return chosen
	}
}

func TestEveryRequestIsRetried(t *testing.T) {
	h := serve(t, model)
	resolve(t, "owner/model", Whole)
	for number := range len(h.heard()) {
		for _, handler := range []http.HandlerFunc{
			func(w http.ResponseWriter, _ *http.Request) { refuse(w, 429, "") },
			func(w http.ResponseWriter, _ *http.Request) { refuse(w, 502, "") },
			func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		} {
			t.Setenv("HF_HUB_CACHE", t.TempDir())
			h.failOnce(number+1, handler)
			assert.Equal(t, model, resolve(t, "owner/model", Whole))
		}
	}
	assert.NotEmpty(t, h.waits)
}

func TestWaitsAsLongAsItIsAsked(t *testing.T) {
	for _, header := range []http.Header{
		{"Retry-After": {"90"}},
		{"Retry-After": {"Sat, 01 Jan 2000 00:01:30 GMT"}, "Date": {"Sat, 01 Jan 2000 00:00:00 GMT"}},
		{"Ratelimit": {`"resolvers";r=0;t=90`}},
	} {
		h := serve(t, model)
		h.failOnce(1, func(w http.ResponseWriter, _ *http.Request) { maps.Copy(w.Header(), header); refuse(w, 429, "") })
		assert.Equal(t, model, resolve(t, "owner/model", Whole))
		assert.Equal(t, []time.Duration{90 * time.Second}, h.waits)
	}
}

func TestGivesUp(t *testing.T) {
	for _, c := range []struct {
		status      int
		after, want string
		waits       int
	}{
		{503, "", "answers 503 Service Unavailable; try again later", maxRetries},
		{429, "soon", "answers 429 Too Many Requests; try again later", maxRetries},
		{429, "3600", "try again in 1h0m0s", 0},
		{400, "", "answers 400", 0},
	} {
		h := serve(t, model)
		h.answer("GET", "/storage/", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", c.after)
			refuse(w, c.status, "")
		})
		assert.Contains(t, failure(t, "owner/model"), c.want)
		assert.Len(t, h.waits, c.waits)
		assert.IsIncreasing(t, h.waits)
	}
}

func TestNoNetworkIsWaitedForOnlyOnceThereWasOne(t *testing.T) {
	refused := &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	assert.False(t, (&client{}).retryable(refused))
	assert.True(t, (&client{answered: true}).retryable(refused))
}

func TestCancellationEndsAWait(t *testing.T) {
	h := serve(t, model)
	h.answer("GET", "/storage/", func(w http.ResponseWriter, _ *http.Request) { refuse(w, 503, "") })
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	shorten = func(time.Duration) time.Duration { cancel(); return time.Hour }
	_, err := Resolve(ctx, "owner/model", Whole, nil)
	require.ErrorIs(t, err, context.Canceled)
}

func TestDownloadThatKeepsBreakingGoesOn(t *testing.T) {
	const piece = 100_000
	whole := model[weights]
	require.Greater(t, len(whole)/piece, maxRetries+1)
	for _, heedsRange := range []bool{true, false} {
		h := serve(t, model)
		h.answer("GET", "/storage/", func(w http.ResponseWriter, r *http.Request) {
			var from, start int
			_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from)
			if heedsRange {
				start = from
				w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, len(whole)-1, len(whole)))
				w.WriteHeader(http.StatusPartialContent)
			}
			_, _ = io.WriteString(w, whole[start:from+piece])
		})
		assert.Equal(t, model, resolve(t, "owner/model", Whole))
		assert.Len(t, h.ranges(), len(whole)/piece)
	}
}

func TestWrongRangeIsRefused(t *testing.T) {
	h := serve(t, model)
	h.interrupt(t)
	h.answer("GET", "/storage/", func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Range", "bytes=7-")
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(model[weights]))
	})
	assert.Contains(t, failure(t, "owner/model"), `gives the range "bytes 7-`)
}
