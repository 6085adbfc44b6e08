package safetensors

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"regexp"
)

var errPickle = errors.New("it is not a safetensors file but a PyTorch pickle, which is not read because it can run code")

// A PickleError refuses weights that torch.save wrote. How to convert them depends on the model, so the caller says.
type PickleError struct{ Path string }

func (e *PickleError) Error() string { return e.Path + ": " + errPickle.Error() }

// pickled reports whether a file's first 8 bytes are those of torch.save's zip archive, or of the bare pickles that it
// wrote before PyTorch 1.6, which start with their protocol. A header's length can begin as the latter do.
func pickled(head []byte) bool {
	return bytes.HasPrefix(head, []byte("PK\x03\x04")) || head[0] == 0x80 && 2 <= head[1] && head[1] <= 5
}

var checkpointName = regexp.MustCompile(`(?i)^[^.].*\.(pth|pth\.tar|pt|ckpt)$`)

// pickleIn returns the file in dir that is likeliest to hold pickled weights, if any is named as those are.
func pickleIn(dir, stem string) string {
	for _, name := range []string{stem + ".bin", "pytorch_" + stem + ".bin", "pytorch_" + stem + ".bin.index.json"} {
		if path := filepath.Join(dir, name); mayExist(path) {
			return path
		}
	}
	entries, _ := os.ReadDir(dir) // A folder that cannot be read has none.
	for _, entry := range entries {
		if checkpointName.MatchString(entry.Name()) {
			return filepath.Join(dir, entry.Name())
		}
	}
	return ""
}
