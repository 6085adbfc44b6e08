package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zeroshard/zeroshard/internal/format/plaintext"
)

// settings are what the environment says, read as huggingface_hub reads it. An empty variable counts as unset.
type settings struct {
	endpoint    *url.URL
	cache       string
	token       string
	tokenSource string // a variable or a file
	offline     bool
	askTimeout  time.Duration // for an answer about a file
	readTimeout time.Duration // for the next bytes of a download
}

func readSettings() (s settings, err error) {
	s.endpoint, err = url.Parse(strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"))
	if err != nil || s.endpoint.Host == "" || s.endpoint.Scheme != "https" && s.endpoint.Scheme != "http" {
		return s, errors.New("HF_ENDPOINT must be an address such as https://huggingface.co")
	}
	var home string
	if user, err := os.UserHomeDir(); err == nil {
		home = filepath.Join(user, ".cache")
	}
	home = cmp.Or(envPath("HF_HOME"), within(cmp.Or(envPath("XDG_CACHE_HOME"), home), "huggingface"))
	if s.cache = cmp.Or(envPath("HF_HUB_CACHE"), envPath("HUGGINGFACE_HUB_CACHE"), within(home, "hub")); s.cache == "" {
		return s, errors.New("there is no home folder for the hub's cache; set HF_HOME")
	}
	s.offline = isTrue(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE")))
	if s.askTimeout, err = envTimeout("HF_HUB_ETAG_TIMEOUT"); err != nil {
		return s, err
	}
	if s.readTimeout, err = envTimeout("HF_HUB_DOWNLOAD_TIMEOUT"); err != nil {
		return s, err
	}
	if !s.offline && !isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		s.token, s.tokenSource, err = readToken(cmp.Or(envPath("HF_TOKEN_PATH"), within(home, "token")))
	}
	return s, err
}

func readToken(path string) (token, source string, _ error) {
	for _, variable := range []string{"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"} {
		if token := os.Getenv(variable); token != "" {
			return plaintext.Trim(token), variable, nil
		}
	}
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", "", fmt.Errorf("cannot read the hub's token (%w); set HF_TOKEN or HF_TOKEN_PATH", err)
	}
	return plaintext.Trim(string(text)), path, nil
}

// within keeps an unknown folder unknown.
func within(dir, name string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, name)
}

// envPath expands a leading ~ and variables that are set, as a shell would have.
func envPath(variable string) string {
	path := os.Getenv(variable)
	if user, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(filepath.ToSlash(path), "~/")) {
		path = user + path[1:]
	}
	return os.Expand(path, func(name string) string { return cmp.Or(os.Getenv(name), "$"+name) })
}

func envTimeout(variable string) (time.Duration, error) {
	const usual, longest = 10, 1e9
	text := cmp.Or(strings.TrimSpace(os.Getenv(variable)), "0")
	seconds, err := strconv.ParseFloat(text, 64)
	if err != nil || !(seconds >= 0) {
		return 0, fmt.Errorf("%s is %q, but must be a number of seconds", variable, text)
	}
	return time.Duration(min(cmp.Or(seconds, usual), longest) * float64(time.Second)), nil
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}
