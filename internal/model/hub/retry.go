package hub

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
)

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

// retry calls attempt until it succeeds, its error is not [transient], or it has failed too often.
func retry(ctx context.Context, attempt func() error) error {
	p := &pacing{growth: backoff.ExponentialBackOff{InitialInterval: time.Second, Multiplier: 2, RandomizationFactor: 0.25, MaxInterval: time.Minute}}
	_, err := backoff.Retry(ctx, func() (none struct{}, err error) {
		if err = attempt(); !errors.As(err, &p.last) {
			err = backoff.Permanent(err)
		}
		return none, err
	}, backoff.WithBackOff(p), backoff.WithMaxElapsedTime(0))
	return err
}

// pacing is the [backoff.BackOff] that heeds the last failure. A long download may break any number of times, as long as
// it gets further.
type pacing struct {
	growth  backoff.ExponentialBackOff
	last    transient
	retries int
}

func (p *pacing) Reset() {
	p.retries = 0
	p.growth.Reset()
}

func (p *pacing) NextBackOff() time.Duration {
	if p.last.advanced {
		p.Reset()
	}
	if p.retries++; p.retries > maxRetries || p.last.wait > maxWait {
		return backoff.Stop
	}
	return shorten(max(p.growth.NextBackOff(), p.last.wait))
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

// mayPass reports whether a request that got no answer is worth repeating. Failing to connect to a hub that has yet to
// answer is not: that is how a machine with no network, or a wrong address, shows.
func (c *client) mayPass(cause error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](cause)
	network, ok := errors.AsType[*net.OpError](cause)
	unconnected := ok && (network.Op == "dial" || network.Op == "proxyconnect")
	return !untrusted && !errors.Is(cause, errRedirects) && (c.answered || !unconnected)
}
