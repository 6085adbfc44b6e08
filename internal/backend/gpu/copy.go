package gpu

import (
	"cmp"
	"errors"
	"runtime"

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
	defer runtime.KeepAlive(src)
	return g.beside(g.upload, func() nvidia.Result {
		return g.cu.MemcpyHtoDAsync(nvidia.AddressOf(dst), &src[0], uint64(len(src)), g.upload)
	})
}

// Download implements driver.Driver.
func (g *GPU) Download(dst, src []byte) error {
	if len(src) == 0 {
		return g.Wait()
	}
	defer runtime.KeepAlive(dst)
	return g.beside(g.download, func() nvidia.Result {
		return g.cu.MemcpyDtoHAsync(&dst[0], nvidia.AddressOf(src), uint64(len(src)), g.download)
	})
}

// Copy implements driver.Driver.
func (g *GPU) Copy(dst, src []byte) error {
	return g.Do(func() error {
		return g.cu.MemcpyDtoDAsync(nvidia.AddressOf(dst), nvidia.AddressOf(src), uint64(len(src)), g.compute).Err()
	})
}

// beside queues a copy on a stream of its own, after the work queued so far, and waits for it.
func (g *GPU) beside(stream nvidia.Stream, queue func() nvidia.Result) error {
	return g.Do(func() error {
		var e nvidia.Event // It sleeps, since the host's processors may have updates to make.
		if err := g.cu.EventCreate(&e, nvidia.EventUntimed|nvidia.EventSleeps).Err(); err != nil {
			return err
		}
		defer g.cu.EventDestroy(e)
		if err := cmp.Or(g.cu.EventRecord(e, g.compute), g.cu.StreamWaitEvent(stream, e, 0)).Err(); err != nil {
			return err
		}
		return cmp.Or(queue(), g.cu.EventRecord(e, stream), g.cu.EventSynchronize(e)).Err()
	})
}

const stagingBytes = 4 << 20

// staging is pinned memory for the copies that are queued on the compute stream. It is used from the start, and again
// once the stream has been idle.
type staging struct {
	gpu     *GPU
	memory  []byte
	used    int
	onDrain []func()
}

func (s *staging) open(g *GPU) error {
	if s.gpu, s.memory = g, g.pinned.Allocate(stagingBytes); s.memory == nil {
		return errors.New("cannot pin any of the host's memory")
	}
	return nil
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

// receive queues a small copy to the host, which drain hands over.
func (s *staging) receive(src nvidia.Address, n int, arrived func([]byte)) error {
	piece, err := s.take(n)
	if err != nil {
		return err
	}
	s.onDrain = append(s.onDrain, func() { arrived(piece) })
	return s.gpu.cu.MemcpyDtoHAsync(&piece[0], src, uint64(n), s.gpu.compute).Err()
}

func (s *staging) drain() error {
	if err := s.gpu.cu.StreamSynchronize(s.gpu.compute).Err(); err != nil {
		return err
	}
	for _, arrived := range s.onDrain {
		arrived()
	}
	s.used, s.onDrain = 0, nil
	return nil
}
