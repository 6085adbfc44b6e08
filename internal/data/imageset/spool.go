package imageset

import (
	"bytes"
	"cmp"
	"fmt"
	"os"

	"github.com/zeroshard/zeroshard/internal/host/disk"
)

// spoolBytes is the size of a spool's buffer. It holds the built-in data, which so needs no disk.
const spoolBytes = 4 << 20

// A spool is written, finished and then read. It stays in its buffer if it fits, and otherwise goes to a nameless file.
type spool struct {
	dir    string
	size   int64
	buffer []byte
	file   *os.File
}

func (s *spool) write(p []byte) error {
	s.size += int64(len(p))
	if len(s.buffer)+len(p) > spoolBytes {
		return s.spill(p)
	}
	s.buffer = append(s.buffer, p...)
	return nil
}

// spill moves the buffer, and then rest, to the file.
func (s *spool) spill(rest []byte) (err error) {
	if s.file == nil {
		dir := cmp.Or(s.dir, os.TempDir())
		if err = os.MkdirAll(dir, 0o750); err == nil {
			s.file, err = disk.CreateTemp(dir, ".images", 0)
		}
	}
	for _, p := range [][]byte{s.buffer, rest} {
		if err == nil {
			_, err = s.file.Write(p)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot store the images (%w); choose an --offload-dir that is writable and has room", err)
	}
	s.buffer = s.buffer[:0]
	return nil
}

func (s *spool) finish() (err error) {
	if s.file != nil {
		err = s.spill(nil)
	}
	s.buffer = append([]byte(nil), s.buffer...) // without its spare room
	return err
}

func (s *spool) ReadAt(p []byte, offset int64) (int, error) {
	if s.file != nil {
		return s.file.ReadAt(p, offset)
	}
	return bytes.NewReader(s.buffer).ReadAt(p, offset)
}

func (s *spool) close() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}
