package imageset

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"image"
	"io"
	"sort"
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
	Folder
	ctx     context.Context
	records spool
	ends    []int64
	labels  []int32

	// A record is the content of a picture's file, unless one of these two is set.
	raw   Shape // It is one byte a value: a grey plane, or a red, a green and a blue one.
	paths bool  // It is the name of a picture's file.
	parts []part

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

// A part is a file of several images, which it counts from 1 in some unit.
type part struct {
	name, unit string
	first      int
}

// where names the file of image i, and its place there.
func (s *store) where(i int) string {
	if s.paths {
		name, _ := io.ReadAll(s.record(i)) // if this fails, so has the read that is being reported
		return s.path(string(name))
	}
	p := s.parts[sort.Search(len(s.parts), func(j int) bool { return s.parts[j].first > i })-1]
	return fmt.Sprintf("%s: %s %d", p.name, p.unit, i-p.first+1)
}

// readImage hands read the bytes of image i, from its record or from the file that the record names.
func readImage[T any](s *store, i int, read func(io.Reader) (T, error)) (none T, _ error) {
	if !s.paths {
		return read(s.record(i))
	}
	name, err := io.ReadAll(s.record(i))
	if err != nil {
		return none, err
	}
	file, err := s.FS.Open(string(name))
	if err != nil {
		return none, pathless(err)
	}
	defer file.Close()
	return read(file)
}

func (s *store) isRaw() bool { return s.raw != Shape{} }

func (s *store) measure(r io.Reader) (picture.Header, error) {
	if !s.isRaw() {
		return picture.Measure(r)
	}
	const copies = 3 // the planes, and four bytes for every three of them, with the allocator's rounding
	return picture.Header{Bounds: s.raw.bounds(), Channels: s.raw.Channels, Bytes: int64(copies * s.raw.Len())}, nil
}

func (s *store) decode(r io.Reader) (image.Image, error) {
	if !s.isRaw() {
		return picture.Decode(r)
	}
	planes := make([]byte, s.raw.Len())
	if _, err := io.ReadFull(r, planes); err != nil {
		return nil, err
	}
	if s.raw.Channels == 1 {
		return &image.Gray{Pix: planes, Stride: s.raw.Width, Rect: s.raw.bounds()}, nil
	}
	m, area := image.NewRGBA(s.raw.bounds()), s.raw.Height*s.raw.Width
	for i := range area {
		*(*[4]byte)(m.Pix[4*i:]) = [4]byte{planes[i], planes[area+i], planes[2*area+i], 0xff}
	}
	return m, nil
}

// with lends image i to use, which may render it in a view.
func (s *store) with(i int, view picture.View, use func(image.Image)) (header picture.Header, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s: %w", s.where(i), err)
		}
	}()
	if header, err = readImage(s, i, s.measure); err != nil {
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
	m, err := readImage(s, i, s.decode)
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

// onePixel is the cheapest view.
var onePixel = picture.View{Channels: 3, Height: 1, Width: 1}

// addToFingerprint adds image i to the fingerprint. That is a sum, so that images may come in any order.
func (s *store) addToFingerprint(i int) error {
	sum, err := readImage(s, i, checksum)
	if err != nil {
		return fmt.Errorf("%s: %w", s.where(i), err)
	}
	s.fingerprint.Add(random.New(uint64(i), "image").Split(uint64(s.labels[i])).Bits(uint64(sum)))
	return nil
}

func checksum(r io.Reader) (uint32, error) {
	if record, ok := r.(*io.SectionReader); ok {
		r = io.LimitReader(record, record.Size()) // The limit keeps the buffer of the copy small.
	}
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, r)
	return sum.Sum32(), err
}

// check learns the images' sizes and their fingerprint, and decodes all that fit in memory. It returns the one
// that takes the most.
func (s *store) check(progress func(done, total int)) (largest int, err error) {
	n := len(s.labels)
	if s.isRaw() { // all have one size, and any bytes will do
		n = 1
	}
	var (
		mutex sync.Mutex
		done  int
	)
	err = s.each(len(s.labels), func(i int) error {
		if err := s.addToFingerprint(i); err != nil || i >= n {
			return err
		}
		h, err := s.with(i, onePixel, func(image.Image) {})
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
