package hub

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"time"
)

// ErrNoWeights is wrapped by the error for a model that has no safetensors. Pickles are never downloaded.
var ErrNoWeights = errors.New("it does not have its weights")

var errNoConfig = errors.New("the hub has no config.json or adapter_config.json under that name; check its spelling")

var errRedirects = errors.New("too many redirects")

// An absence is the answer that a file does not exist. The hub says so with certainty; a mirror's bare 404 may mean
// only that it has no copy.
type absence struct{ certain bool }

func (absence) Error() string { return "the hub does not have the file" }

// refusal explains an answer with an error status.
func (c *client) refusal(response *http.Response, revision string) error {
	status, code := response.StatusCode, response.Header.Get("X-Error-Code")
	login := "set HF_TOKEN or run `hf auth login`"
	if c.token != "" {
		login = "check that your token (HF_TOKEN, or that of `hf auth login`) is valid and may read it"
	}
	switch {
	case status == http.StatusUnauthorized && c.token != "" && response.Request.Header.Get("Authorization") != "":
		// To a good token, the hub refuses a model with 403 or 404. It refuses a bad token even a public one.
		return fmt.Errorf("%s rejects the token in %s (status %d), which may have expired or been revoked; replace it, or remove it if the model is public",
			c.endpoint.Host, c.tokenSource, status)
	case code == "GatedRepo":
		return fmt.Errorf("the model is gated; ask for access at %s/%s, and %s", c.endpoint.Redacted(), c.repo, login)
	case code == "RevisionNotFound":
		return fmt.Errorf("the model has no branch, tag or commit %q on the hub; check what follows the @", revision)
	case code == "RepoNotFound", status == http.StatusUnauthorized, status == http.StatusForbidden:
		// The hub does not let on whether a private model exists.
		return fmt.Errorf("%s shows no such model (status %d); check the spelling or, if it is private, %s", c.endpoint.Host, status, login)
	case status == http.StatusNotFound:
		return absence{certain: code == "EntryNotFound"}
	}
	when, wait := "later", askedWait(response.Header)
	if wait > 0 {
		when = fmt.Sprint("in ", wait.Round(time.Second))
	}
	err := fmt.Errorf("%s answers %d %s; try again %s", c.endpoint.Host, status, http.StatusText(status), when)
	if status == http.StatusTooManyRequests || status == http.StatusRequestTimeout || status >= http.StatusInternalServerError {
		return transient{error: err, wait: wait}
	}
	return err
}

func (c *client) unreachable(cause error) error {
	err := fmt.Errorf("%s cannot be reached (%w); check the name, and then the network, HTTPS_PROXY and HF_ENDPOINT", c.endpoint.Host, cause)
	if c.retryable(cause) {
		return transient{error: err}
	}
	return err
}

func (c *client) unexpected(what, value string) error {
	return fmt.Errorf("%s does not answer as the hub would (it gives the %s %.80q); check HF_ENDPOINT and any proxy", c.endpoint.Host, what, value)
}

const (
	maxRetries = 5                // in a row, with nothing gained
	maxWait    = 10 * time.Minute // that a server may ask for; the hub's rate limits last five
)

// A transient error may not come again. Any other is final.
type transient struct {
	error
	wait     time.Duration // the least that the server asked for
	advanced bool          // the attempt got further than those before
}

func (t transient) Unwrap() error { return t.error }

// retry calls attempt until it succeeds, its error is not [transient], or it has failed too often. The waits start at about
// a second, and double. A long download may break any number of times, as long as it gets further.
func retry(ctx context.Context, attempt func() error) error {
	for retries := 0; ; retries++ {
		err := attempt()
		failure, retryable := errors.AsType[transient](err)
		if failure.advanced {
			retries = 0
		}
		if !retryable || retries == maxRetries || failure.wait > maxWait {
			return err
		}
		jittered := 750*time.Millisecond + rand.N(500*time.Millisecond) // so that ranks do not all come back at once
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(shorten(max(jittered<<retries, failure.wait))):
		}
	}
}

// shorten is where tests take the waits away.
var shorten = func(wait time.Duration) time.Duration { return wait }

// rateLimit finds the seconds until a spent limit is renewed, in a header such as the hub's `"resolvers";r=0;t=55`.
var rateLimit = regexp.MustCompile(`;\s*r=0\s*;\s*t=(\d+)`)

// askedWait returns how long an answer asks a client to stay away.
func askedWait(header http.Header) time.Duration {
	text := header.Get("Retry-After")
	if date, err := http.ParseTime(text); err == nil {
		now, err := http.ParseTime(header.Get("Date")) // The server's clock may not be ours.
		if err != nil {
			now = time.Now()
		}
		return max(date.Sub(now), 0)
	}
	if match := rateLimit.FindStringSubmatch(header.Get("Ratelimit")); text == "" && match != nil {
		text = match[1]
	}
	seconds, _ := strconv.ParseUint(text, 10, 32) // 0 for what is no number
	return time.Duration(seconds) * time.Second
}

// retryable reports whether a request that got no answer is worth repeating. Failing to connect to a hub that has yet to
// answer is not: that is how a machine with no network, or a wrong address, shows.
func (c *client) retryable(cause error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](cause)
	network, ok := errors.AsType[*net.OpError](cause)
	unconnected := ok && (network.Op == "dial" || network.Op == "proxyconnect")
	return !untrusted && !errors.Is(cause, errRedirects) && (c.answered || !unconnected)
}
