package swap

import (
	"crypto/rand"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

func createVanishing(dir string) (*os.File, error) {
	const flags = os.O_RDWR | os.O_CREATE | os.O_EXCL | windows.O_FILE_FLAG_DELETE_ON_CLOSE | windows.O_FILE_FLAG_NO_BUFFERING
	return os.OpenFile(filepath.Join(dir, "zeroshard-"+rand.Text()+".swap"), flags, 0o600)
}
