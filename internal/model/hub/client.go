package hub

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// A client talks to the hub about one repository.
type client struct {
	settings
	repo     string
	http     *http.Client
	progress func(file string, done, total int64)
	answered bool // some request has had an answer
}

func newClient(s settings, repo string, progress func(file string, done, total int64)) *client {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true}
	return &client{settings: s, repo: repo, progress: progress, http: &http.Client{Transport: transport, CheckRedirect: redirect}}
}

func (c *client) close() { c.http.CloseIdleConnections() }

// A remote is a file on the hub. Its fields have been checked.
type remote struct {
	name, commit string
	etag         string // the SHA-256 of a large file, or Git's SHA-1 of a small one
	size         int64
}

// commit returns the commit for which a revision stands now.
func (c *client) commit(ctx context.Context, revision string) (string, error) {
	if c.offline {
		return "", errors.New("HF_HUB_OFFLINE forbids asking the hub; check the name, or unset that variable")
	}
	for _, file := range configs {
		r, err := c.ask(ctx, revision, file)
		if _, absent := errors.AsType[absence](err); !absent {
			return r.commit, err
		}
	}
	return "", errNoConfig
}

// ask describes a file, or returns an [absence].
func (c *client) ask(ctx context.Context, revision, file string) (remote, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.askTimeout, fmt.Errorf("no answer within the %v of HF_HUB_ETAG_TIMEOUT", c.askTimeout))
	defer cancel()
	response, err := c.request(ctx, http.MethodHead, revision, file, 0)
	if err != nil {
		return remote{}, err
	}
	defer response.Body.Close()

	// A large file is described by the redirect to its storage.
	header := response.Header
	size := cmp.Or(header.Get("X-Linked-Size"), header.Get("Content-Length"))
	r := remote{name: file, commit: header.Get("X-Repo-Commit")}
	r.etag = strings.Trim(strings.TrimPrefix(cmp.Or(header.Get("X-Linked-Etag"), header.Get("Etag")), "W/"), `"`)
	r.size, err = strconv.ParseInt(size, 10, 64)
	switch {
	case !commitPattern.MatchString(r.commit), commitPattern.MatchString(revision) && r.commit != revision:
		return remote{}, c.unexpected("commit", r.commit)
	case !etagPattern.MatchString(r.etag):
		return remote{}, c.unexpected("ETag", r.etag)
	case err != nil || r.size < 0:
		return remote{}, c.unexpected("size", size)
	}
	return r, nil
}

// request asks for a file from an offset on, which the server is free to ignore.
func (c *client) request(ctx context.Context, method, revision, file string, offset int64) (*http.Response, error) {
	address := fmt.Sprintf("%s/%s/resolve/%s/%s", c.endpoint, c.repo, url.PathEscape(revision), url.PathEscape(file))
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "zeroshard")
	request.Header.Set("Accept-Encoding", "identity") // Sizes are then the file's own.
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.unreachable(cmp.Or(context.Cause(ctx), errors.Unwrap(err))) // The wrapper may quote a signed address.
	}
	c.answered = true
	if response.StatusCode >= http.StatusBadRequest {
		response.Body.Close()
		return nil, c.refusal(response, revision)
	}
	return response, nil
}

// redirect keeps the token at the endpoint. net/http alone would give it to a subdomain, another port or plain HTTP.
func redirect(next *http.Request, via []*http.Request) error {
	if next.Method == http.MethodHead && next.Response.Header.Get("X-Linked-Size") != "" {
		return http.ErrUseLastResponse
	}
	if len(via) >= 10 {
		return errRedirects
	}
	for _, earlier := range via {
		if earlier.URL.Scheme != next.URL.Scheme || earlier.URL.Host != next.URL.Host {
			next.Header.Del("Authorization")
		}
	}
	return nil
}

// download completes a file, and checks it. It reports progress at the start and as bytes arrive.
func (c *client) download(ctx context.Context, p *partial) error {
	inherited := p.done > 0
	c.progress(p.name, p.done, p.size)
	return retry(ctx, func() error {
		if p.done < p.size {
			if err := c.extend(ctx, p); err != nil {
				return err
			}
		}
		sum := hex.EncodeToString(p.digest.Sum(nil))
		if sum == p.etag {
			return nil
		}
		damaged := fmt.Errorf("it came damaged, with the checksum %.12s for %.12s; try again", sum, p.etag)
		if inherited { // A power cut may have left holes in those bytes.
			damaged, inherited = transient{error: damaged, advanced: true}, false
		}
		return cmp.Or(p.clear(), damaged)
	})
}

// extend makes one request for the rest of a file.
func (c *client) extend(ctx context.Context, p *partial) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(c.readTimeout, func() {
		cancel(fmt.Errorf("nothing came for the %v of HF_HUB_DOWNLOAD_TIMEOUT", c.readTimeout))
	})
	defer stall.Stop()
	from := p.done
	response, err := c.request(ctx, http.MethodGet, p.commit, p.name, from)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	stall.Stop() // It runs only while we wait for the network, not for the disk or the caller.

	repeated := from // by a server that ignores Range
	if response.StatusCode == http.StatusPartialContent {
		if span := response.Header.Get("Content-Range"); !strings.HasPrefix(span, fmt.Sprintf("bytes %d-", from)) {
			return c.unexpected("range", span)
		}
		repeated = 0
	}
	for buf := make([]byte, 256<<10); err == nil; {
		var n int
		stall.Reset(c.readTimeout)
		n, err = response.Body.Read(buf)
		stall.Stop()
		fresh := buf[min(repeated, int64(n)):n]
		repeated -= int64(n - len(fresh))
		if p.done+int64(len(fresh)) > p.size {
			return cmp.Or(p.clear(), fmt.Errorf("more came than its %d bytes; try again", p.size))
		}
		if len(fresh) > 0 {
			if err := p.append(fresh); err != nil {
				return err
			}
			c.progress(p.name, p.done, p.size)
		}
	}
	if p.done == p.size {
		return nil
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	err = fmt.Errorf("it broke off after %d of %d bytes (%w); try again, to go on from there", p.done, p.size, cmp.Or(context.Cause(ctx), err))
	return transient{error: err, advanced: p.done > from}
}
