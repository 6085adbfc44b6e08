package gpu

import (
	"cmp"
	"runtime"

	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

// smallUpload is the most bytes that are worth copying twice, so as not to wait for the GPU.
const smallUpload = 256 << 10

// Upload implements driver.Driver.
func (g *GPU) Upload(dst, src []byte) error {
	if len(src) <= smallUpload {
		g.mu.Lock()
		defer g.mu.Unlock()
		return g.Do(func() error { return g.work.staging.send(dst, src) })
	}
	return g.transferNow(driver.Up, dst, src)
}

// Download implements driver.Driver.
func (g *GPU) Download(dst, src []byte) error {
	if len(src) == 0 {
		return g.Wait()
	}
	return g.transferNow(driver.Down, dst, src)
}

// Copy implements driver.Driver.
func (g *GPU) Copy(dst, src []byte) error {
	return g.Do(func() error {
		return g.cu.MemcpyDtoDAsync(nvidia.AddressOf(dst), nvidia.AddressOf(src), uint64(len(src)), g.compute).Err()
	})
}

// transferNow waits, and so takes any memory of the host's.
func (g *GPU) transferNow(way driver.Lane, dst, src []byte) error {
	defer runtime.KeepAlive(dst)
	defer runtime.KeepAlive(src)
	end, err := g.Transfer(way, dst, src, g.Fence())
	return cmp.Or(err, g.Await(end))
}

const stagingBytes = 4 << 20

// staging is pinned memory for the uploads that are queued on the compute stream. It is used from the start, and again
// once the stream has been idle.
type staging struct {
	gpu    *GPU
	memory []byte
	used   int
}

func (s *staging) open(g *GPU) (err error) {
	s.gpu = g
	s.memory, err = g.pinOwn(stagingBytes)
	return err
}

// take returns at most stagingBytes.
func (s *staging) take(n int) ([]byte, error) {
	if s.used+n > len(s.memory) {
		if err := s.drain(); err != nil {
			return nil, err
		}
	}
	s.used += n
	return s.memory[s.used-n : s.used], nil
}

// send queues a copy of what src holds now.
func (s *staging) send(dst, src []byte) error {
	for len(src) > 0 {
		piece, err := s.take(min(len(src), stagingBytes))
		if err != nil {
			return err
		}
		n := copy(piece, src)
		if err := s.gpu.cu.MemcpyHtoDAsync(nvidia.AddressOf(dst), &piece[0], uint64(n), s.gpu.compute).Err(); err != nil {
			return err
		}
		dst, src = dst[n:], src[n:]
	}
	return nil
}

func (s *staging) drain() error {
	s.used = 0
	return s.gpu.cu.StreamSynchronize(s.gpu.compute).Err()
}
