package imageset

import (
	"context"
	"errors"
	"fmt"
	"image"
	"io"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/format/memlimit"
	"github.com/zeroshard/zeroshard/internal/format/picture"
	"github.com/zeroshard/zeroshard/internal/host/parallel"
)

// A store holds the images of a Set, and of those that are spread from it. It does not change once it is built.
type store struct {
	ctx     context.Context
	records spool
	ends    []int64
	labels  []int32
	medium  medium
	where   func(i int) string // names an image's file, and its place there

	classes int
	names   []string
	most    picture.Header // the most that any image has of each
	mixed   bool           // the images differ in size
	kept    int64          // bytes of heap

	fingerprint atomic.Uint64

	// Images are decoded side by side while their heap is within the allowance. A larger one is decoded alone.
	allowance int64
	decoding  *semaphore.Weighted
	memory    memlimit.Limit // only checked
}

func (s *store) record(i int) *io.SectionReader {
	var start int64
	if i > 0 {
		start = s.ends[i-1]
	}
	return io.NewSectionReader(&s.records, start, s.ends[i]-start)
}

// with lends image i to use, which may render it in a view.
func (s *store) with(i int, view picture.View, use func(image.Image)) (header picture.Header, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s: %w", s.where(i), err)
		}
	}()
	if header, err = s.medium.measure(s.record(i)); err != nil {
		return header, err
	}
	cost := view.Cost(header)
	if err := s.memory.Check("the image", cost); err != nil {
		return header, err
	}
	share := min(cost, s.allowance)
	if err := s.decoding.Acquire(s.ctx, share); err != nil {
		return header, err
	}
	defer s.decoding.Release(share)
	memlimit.CollectBefore(cost)
	m, err := s.medium.decode(s.record(i))
	if err == nil {
		use(m)
	}
	return header, err
}

// each calls body for 0 to n-1 on the idle processors, and returns the error of the least that fails.
func (s *store) each(n int, body func(i int) error) error {
	var (
		mutex sync.Mutex
		first = n
		fault error
	)
	parallel.For(n, 1, func(i, _ int) {
		mutex.Lock()
		needless := i > first
		mutex.Unlock()
		if needless || s.ctx.Err() != nil {
			return
		}
		if err := body(i); err != nil {
			mutex.Lock()
			defer mutex.Unlock()
			if i < first {
				first, fault = i, err
			}
		}
	})
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return fault
}

// dot is the cheapest view.
var dot = picture.View{Channels: 3, Height: 1, Width: 1}

// imprint adds image i to the fingerprint. That is a sum, so that images may come in any order.
func (s *store) imprint(i int) error {
	record := s.record(i)
	sum, err := s.medium.checksum(io.LimitReader(record, record.Size())) // The limit keeps the buffer of a copy small.
	if err != nil {
		return fmt.Errorf("%s: %w", s.where(i), err)
	}
	s.fingerprint.Add(random.New(uint64(i), "image").Split(uint64(s.labels[i])).Bits(uint64(sum)))
	return nil
}

// check learns the images' sizes and their fingerprint, and decodes all that there is room for. It returns the one
// that takes the most.
func (s *store) check(progress func(done, total int)) (largest int, err error) {
	n := len(s.labels)
	if _, raw := s.medium.(pixels); raw { // all have one size, and any bytes will do
		n = 1
	}
	var (
		mutex sync.Mutex
		done  int
	)
	err = s.each(len(s.labels), func(i int) error {
		if err := s.imprint(i); err != nil || i >= n {
			return err
		}
		h, err := s.with(i, dot, func(image.Image) {})
		if _, large := errors.AsType[*TooLarge](err); err != nil && !large {
			return err
		}
		mutex.Lock()
		defer mutex.Unlock()
		if done++; progress != nil {
			progress(done, n)
		}
		most := s.most
		if h.Bytes > most.Bytes || h.Bytes == most.Bytes && i < largest {
			largest = i
		}
		s.mixed = s.mixed || !most.Bounds.Empty() && most.Bounds != h.Bounds
		s.most = picture.Header{Bounds: most.Bounds.Union(h.Bounds), Channels: max(most.Channels, h.Channels), Bytes: max(most.Bytes, h.Bytes)}
		return nil
	})
	return largest, err
}
