package checkpoint

import (
	"cmp"
	"hash/crc32"
	"io"

	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

const (
	blockBytes = 1 << 20
	cacheBytes = 64 << 10 // so much is copied, and then summed while the processor's cache has it
)

// A sink writes a new file from start to end, with several blocks on their way at once.
type sink struct {
	ring
	file     Handle // nil once it is closed
	size     int64
	reserved int64
	sum      uint32 // of the bytes since the last cut
}

// open creates the file. If that succeeds, the caller must release the sink.
func (s *sink) open(in FS, path string) (err error) {
	if err := s.allocate(); err != nil {
		return err
	}
	if s.file, err = in.Create(path); err != nil {
		s.free()
	}
	return err
}

func (s *sink) Write(p []byte) (written int, err error) {
	for written < len(p) {
		b, at := s.current(), s.size%blockBytes
		if err := b.transfer.Wait(); err != nil {
			return written, err
		}
		room := b.data[at:min(at+cacheBytes, blockBytes)]
		n := copy(room, p[written:])
		s.sum = crc32.Update(s.sum, castagnoli, room[:n])
		written, s.size = written+n, s.size+int64(n)
		if s.size%blockBytes == 0 {
			s.send(b, s.size-blockBytes, blockBytes)
		}
	}
	return written, nil
}

// Seek tells the position, which is all that Arrow's writer asks of it.
func (s *sink) Seek(int64, int) (int64, error) { return s.size, nil }

func (s *sink) current() *block { return &s.blocks[s.size/blockBytes%depth] }

// cut returns the checksum of what was written since the last cut.
func (s *sink) cut() (sum uint32) {
	sum, s.sum = s.sum, 0
	return sum
}

func (s *sink) send(b *block, offset, n int64) {
	// Writes that lengthen a file go one at a time, so a large one is lengthened ahead of them. If that fails, they may still fit.
	if end := offset + n; end > s.reserved && end > depth*blockBytes {
		s.reserved = end + end/8
		_ = s.file.Grow(offset, s.reserved-offset)
	}
	b.transfer.Go(func() error {
		written, err := s.file.WriteAt(b.data[:n], offset)
		if int64(written) < n {
			return cmp.Or(err, io.ErrShortWrite)
		}
		return err
	})
}

// finish makes the file's contents durable, and closes it.
func (s *sink) finish() error {
	if rest := s.size % blockBytes; rest > 0 {
		s.send(s.current(), s.size-rest, roundUp(rest, hostmem.Align))
	}
	if err := s.wait(); err != nil {
		return err
	}
	if err := s.file.Truncate(s.size); err != nil {
		return err
	}
	if err := s.file.Sync(); err != nil {
		return err
	}
	file := s.file
	s.file = nil
	return file.Close()
}

// release gives up what the sink holds, whether it was finished or not.
func (s *sink) release() {
	s.free()
	if s.file != nil {
		_ = s.file.Close()
		s.file = nil
	}
}

// cause returns the disk's own error, if it is behind err, without the words that Arrow's writer wraps it in.
func (s *sink) cause(err error) error { return cmp.Or(s.current().transfer.Wait(), err) }
