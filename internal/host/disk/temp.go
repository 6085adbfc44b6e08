package disk

import (
	"crypto/rand"
	"os"
	"path/filepath"
)

// CreateTemp makes a file in dir that the system deletes however the process ends. Flags are for os.OpenFile. The extension tells its
// purpose in error messages. Closing the file frees its space.
func CreateTemp(dir, extension string, flags int) (*os.File, error) {
	return openTemp(filepath.Join(dir, "zeroshard-"+rand.Text()+extension), os.O_RDWR|os.O_CREATE|os.O_EXCL|flags)
}
