// Package vanishing makes scratch files that the system deletes however the process ends.
package vanishing

import (
	"crypto/rand"
	"os"
	"path/filepath"
)

// Create makes a file in dir for reading and writing, with further flags for os.OpenFile. The extension tells its
// purpose in error messages. Closing the file frees its space.
func Create(dir, extension string, flags int) (*os.File, error) {
	return open(filepath.Join(dir, "zeroshard-"+rand.Text()+extension), os.O_RDWR|os.O_CREATE|os.O_EXCL|flags)
}
