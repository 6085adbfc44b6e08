package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// A client talks to the hub about one repository.
type client struct {
	settings
	repo     string
	http     *http.Client
	answered bool // some request has had an answer
}

func newClient(s settings, repo string) *client {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true}
	return &client{settings: s, repo: repo, http: &http.Client{Transport: transport, CheckRedirect: redirect}}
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
	r := remote{name: file, commit: header.Get("X-Repo-Commit")}
	r.etag = strings.Trim(strings.TrimPrefix(cmp.Or(header.Get("X-Linked-Etag"), header.Get("Etag")), "W/"), `"`)
	r.size, err = strconv.ParseInt(cmp.Or(header.Get("X-Linked-Size"), header.Get("Content-Length")), 10, 64)
	switch {
	case !commitPattern.MatchString(r.commit), commitPattern.MatchString(revision) && r.commit != revision:
		return remote{}, c.strange("commit", r.commit)
	case !etagPattern.MatchString(r.etag):
		return remote{}, c.strange("ETag", r.etag)
	case err != nil || r.size < 0:
		return remote{}, c.strange("size", cmp.Or(header.Get("X-Linked-Size"), header.Get("Content-Length")))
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
