package checkpoint

import (
	"errors"
	"fmt"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// convertLen is the number of values that are converted at a time.
const convertLen = 128 << 10

// A Stream hands out the values of some spans in order, to one goroutine, and reads ahead of it. Each value has passed
// its checksum.
type Stream struct {
	schedule
	ring    // load i is read into block i%depth
	from    *Checkpoint
	started int // loads
	taken   int // parts
	rest    device.Buffer
	staging staging
}

func (c *Checkpoint) stream(spans []Span, pieces []piece) (*Stream, error) {
	var plan schedule
	if err := c.cover(spans, pieces, plan.add); err != nil {
		return nil, err
	}
	return c.follow(plan)
}

func (c *Checkpoint) follow(plan schedule) (*Stream, error) {
	s := &Stream{schedule: plan, from: c}
	if err := s.allocate(); err != nil {
		return nil, err
	}
	s.readAhead()
	return s, nil
}

// Next fills dst with the next values. It may be on any device and of any floating type, to which they are rounded with
// ties to even.
func (s *Stream) Next(dst device.Buffer) (err error) {
	for dst.Len() > 0 {
		if s.rest.Len() == 0 {
			if s.rest, err = s.take(); err != nil {
				return err
			}
		}
		n := min(dst.Len(), s.rest.Len())
		if dst.DType() == s.rest.DType() {
			err = device.Copy(dst.Slice(0, n), s.rest.Slice(0, n))
		} else {
			n = min(n, convertLen)
			err = s.convert(dst.Slice(0, n), s.rest.Slice(0, n))
		}
		if err != nil {
			return err
		}
		dst, s.rest = dst.Slice(n, dst.Len()), s.rest.Slice(n, s.rest.Len())
	}
	return nil
}

func (s *Stream) convert(dst, src device.Buffer) error {
	if !dst.DType().IsFloat() {
		return fmt.Errorf("cannot read a checkpoint's %v values as %v", src.DType(), dst.DType())
	}
	if _, onHost := dst.HostBytes(); onHost {
		compute.Convert{Dst: dst, Src: src}.Run()
		return nil
	}
	staged, err := s.staging.like(dst, convertLen*device.Float32.Size())
	if err != nil {
		return err
	}
	compute.Convert{Dst: staged, Src: src}.Run()
	return device.Copy(dst, staged)
}

// take returns the next part, which is valid until the next call.
func (s *Stream) take() (device.Buffer, error) {
	if s.taken >= len(s.parts) {
		return device.Buffer{}, errors.New("more values were asked for than the checkpoint's stream has left")
	}
	s.readAhead()
	p := s.parts[s.taken]
	b := &s.blocks[p.load%depth]
	if err := b.transfer.Wait(); err != nil {
		return device.Buffer{}, err
	}
	s.taken++
	at := int(s.loads[p.load].start()%hostmem.Align) + p.at
	return device.Bytes(b.data[at : at+p.size]).As(p.dtype), nil
}

// readAhead starts each load whose block is no longer needed.
func (s *Stream) readAhead() {
	for ; s.started < len(s.loads) && (s.started < depth || s.loads[s.started-depth].lastPart < s.taken); s.started++ {
		b, l := &s.blocks[s.started%depth], s.loads[s.started]
		b.transfer.Go(func() error { return s.from.load(b.data, l) })
	}
}

func (c *Checkpoint) load(buffer []byte, l load) error {
	data, err := c.read(buffer, l.rank(), l.start(), l.end())
	for i := 0; i < len(l.pieces) && err == nil; i++ {
		p := l.pieces[i]
		err = c.checkSum(p.rank, p.start, data[p.start-l.start():p.end-l.start()], p.checksum)
	}
	return err
}

// Close waits for the reads that are under way, and frees the stream's memory.
func (s *Stream) Close() {
	s.free()
	s.staging.free()
	s.schedule, s.rest = schedule{}, device.Buffer{}
}
