package hub

import (
	"errors"
	"fmt"
	"net/http"
)

// ErrNoWeights is wrapped by the error for a model that has no safetensors. Pickles are never downloaded.
var ErrNoWeights = errors.New("it does not have its weights")

var errNoConfig = errors.New("the hub has no config.json or adapter_config.json under that name; check its spelling")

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
	return fmt.Errorf("%s answers %d %s; try again later", c.endpoint.Host, status, http.StatusText(status))
}

func (c *client) unreachable(cause error) error {
	return fmt.Errorf("%s cannot be reached (%w); check the name, and then the network, HTTPS_PROXY and HF_ENDPOINT", c.endpoint.Host, cause)
}

func (c *client) strange(what, value string) error {
	return fmt.Errorf("%s does not answer as the hub would (it gives the %s %.80q); check HF_ENDPOINT and any proxy", c.endpoint.Host, what, value)
}
