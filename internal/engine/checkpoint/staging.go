package checkpoint

import "github.com/zeroshard/zeroshard/device"

// staging is host memory for values on their way to or from another device. It is allocated when it is first needed.
type staging struct {
	host   device.Device
	memory device.Buffer
}

// like returns a host buffer with the type and length of b, which has at most size bytes.
func (s *staging) like(b device.Buffer, size int) (_ device.Buffer, err error) {
	if s.memory.Size() == 0 {
		s.host = b.Device().Host()
		if s.memory, err = s.host.Alloc(device.Byte, size); err != nil {
			return device.Buffer{}, err
		}
	}
	return s.memory.Slice(0, b.Size()).As(b.DType()), nil
}

func (s *staging) free() {
	if s.memory.Size() > 0 {
		s.host.Free(s.memory)
	}
	*s = staging{}
}
