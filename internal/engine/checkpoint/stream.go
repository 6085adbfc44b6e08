package checkpoint

import (
	"errors"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// convertLen is the number of values that are converted at a time.
const convertLen = 32 << 10

// A Stream hands out the values of some spans in order, to one goroutine, and reads ahead of it. Each value has passed
// its checksum.
type Stream struct {
	schedule
	ring    // load i is read into block i%depth
	from    *Checkpoint
	started int // loads
	taken   int // parts
	rest    device.Buffer
	wide    []float32 // for values on their way to another type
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

// Next fills dst with the next values. It may be on any device and of any floating or quantised type, to which they are
// rounded. A quantised dst must start with a block, and the rest of its last becomes zeros.
func (s *Stream) Next(dst device.Buffer) (err error) {
	for dst.Len() > 0 {
		if s.rest.Len() == 0 {
			if s.rest, err = s.take(); err != nil {
				return err
			}
		}
		n := min(dst.Len(), s.rest.Len())
		if dst.DType() == s.rest.DType() {
			err, s.rest = device.Copy(dst.Slice(0, n), s.rest.Slice(0, n)), s.rest.Slice(n, s.rest.Len())
		} else {
			n = min(dst.Len(), convertLen)
			err = s.convert(dst.Slice(0, n))
		}
		if err != nil {
			return err
		}
		dst = dst.Slice(n, dst.Len())
	}
	return nil
}

// convert is Next for a few values, by way of float32. It gathers them first, since pieces may end within one of dst's blocks.
func (s *Stream) convert(dst device.Buffer) (err error) {
	if s.wide == nil {
		s.wide = make([]float32, convertLen)
	}
	for left := s.wide[:dst.Len()]; len(left) > 0; {
		if s.rest.Len() == 0 {
			if s.rest, err = s.take(); err != nil {
				return err
			}
		}
		n := min(len(left), s.rest.Len())
		if err := s.rest.Slice(0, n).ReadFloats(left[:n]); err != nil {
			return err
		}
		left, s.rest = left[n:], s.rest.Slice(n, s.rest.Len())
	}
	blocks := dst.As(dst.DType())
	clear(s.wide[dst.Len():blocks.Len()])
	return blocks.WriteFloats(s.wide[:blocks.Len()])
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
	return device.Bytes(b.data[at:at+p.size]).As(p.dtype).Slice(p.lo, p.hi), nil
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
	s.schedule, s.rest = schedule{}, device.Buffer{}
}
