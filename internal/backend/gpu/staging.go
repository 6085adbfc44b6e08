package gpu

import (
	"errors"

	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

const stagingBytes = 4 << 20

// staging is pinned memory for the copies that are queued on the compute stream. It is used from the start, and again
// once the stream has been idle.
type staging struct {
	gpu      *GPU
	memory   []byte
	used     int
	arrivals []func()
}

func (s *staging) open(g *GPU) error {
	if s.gpu, s.memory = g, g.pinned.Allocate(stagingBytes); s.memory == nil {
		return errors.New("cannot pin any of the host's memory")
	}
	return nil
}

// take returns at most stagingBytes.
func (s *staging) take(n int) (_ []byte, err error) {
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
	s.arrivals = append(s.arrivals, func() { arrived(piece) })
	return s.gpu.cu.MemcpyDtoHAsync(&piece[0], src, uint64(n), s.gpu.compute).Err()
}

func (s *staging) drain() error {
	if err := s.gpu.cu.StreamSynchronize(s.gpu.compute).Err(); err != nil {
		return err
	}
	for _, arrived := range s.arrivals {
		arrived()
	}
	s.used, s.arrivals = 0, nil
	return nil
}
