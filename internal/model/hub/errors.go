package hub

import (
	"errors"
	"fmt"
	"net/http"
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
	if c.mayPass(cause) {
		return transient{error: err}
	}
	return err
}

func (c *client) strange(what, value string) error {
	return fmt.Errorf("%s does not answer as the hub would (it gives the %s %.80q); check HF_ENDPOINT and any proxy", c.endpoint.Host, what, value)
}
