package imageset

import (
	"fmt"
	"image"
	"runtime"
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/format/picture"
)

// A Shape is the size of one image.
type Shape struct {
	Channels int `json:"channels"`
	Height   int `json:"height"`
	Width    int `json:"width"`
}

// Len returns the number of values in one image.
func (s Shape) Len() int { return s.Channels * s.Height * s.Width }

func (s Shape) bounds() image.Rectangle { return image.Rect(0, 0, s.Width, s.Height) }

func (s Shape) String() string { return fmt.Sprintf("%dx%dx%d", s.Channels, s.Height, s.Width) }

// A Set is one or more images, each with a label.
type Set struct {
	store *store
	count int
	place func(i int) int // of an image in the store
}

// Len returns the number of images.
func (s *Set) Len() int { return s.count }

// Classes returns the number of Names, or if there are none, one more than the highest label.
func (s *Set) Classes() int { return s.store.classes }

// Names returns the name of each label: Options.Names, if it was given. It is nil if the data only numbers its classes.
func (s *Set) Names() []string { return s.store.names }

// Shape returns the shape that holds any of the images, if all have one size. Grey ones fit in three channels.
func (s *Set) Shape() (shape Shape, uniform bool) {
	if s.store.mixed {
		return Shape{}, false
	}
	most := s.store.most
	return Shape{most.Channels, most.Bounds.Dy(), most.Bounds.Dx()}, true
}

// Fingerprint tells apart sets whose images, labels or order differ, wherever their files lie. Checkpoints hold it, so
// it must never change.
func (s *Set) Fingerprint() uint64 { return s.store.fingerprint.Load() }

// Spread returns n images, or all if there are fewer, at even intervals: data is often sorted by class. The result
// shares s's files, so to Close either closes both, and its Classes, Shape and Fingerprint are still those of s.
func (s *Set) Spread(n int) *Set {
	n = min(n, s.count)
	return &Set{s.store, n, func(i int) int { return s.place(int(int64(i) * int64(s.count) / int64(n))) }}
}

// Heap returns the Go heap that the set keeps, plus the most that so many concurrent Loads take beside their batches.
func (s *Set) Heap(view picture.View, loaders int) int64 {
	if loaders == 0 {
		return s.store.kept
	}
	worst, threads := view.Cost(s.store.most), int64(loaders+runtime.GOMAXPROCS(0)-1)
	return s.store.kept + min(threads*worst, max(worst, maxAllowance))
}

// Opening returns the most Go heap that it took to list the set, and to copy its images out of their files.
func (s *Set) Opening() int64 { return s.store.memory.Peak }

// Close frees the set's scratch file.
func (s *Set) Close() error { return s.store.records.close() }

// Augment asks for random crops and flips. The zero value gives each image's centre, unflipped.
type Augment struct {
	Crop, Flip bool
	Draws      random.Stream // image i takes Draws.Split(i), whichever rank or batch it falls to
}

// A Batch is images as a model takes them, with values in [0, 1]. The zero Batch is ready to Load.
type Batch struct {
	Shape   Shape
	Indices []int // where each image lies in its Set
	Images  []float32
	Labels  []int32
}

// Len returns the number of images.
func (b *Batch) Len() int { return len(b.Indices) }

// Load replaces b with the images of s at the given indices, reusing its memory. Several batches may load from one Set
// at once. It fails if a file has gone bad since the Set was opened, or once the context of that call is done.
func (b *Batch) Load(s *Set, indices []int, view picture.View, augment Augment) error {
	b.Shape, b.Indices = Shape{view.Channels, view.Height, view.Width}, indices
	n, size := len(indices), b.Shape.Len()
	b.Images, b.Labels = slices.Grow(b.Images[:0], n*size)[:n*size], slices.Grow(b.Labels[:0], n)[:n]
	return s.store.each(n, func(i int) error {
		place := s.place(indices[i])
		b.Labels[i] = s.store.labels[place]
		jitter := picture.Jitter{Crop: augment.Crop, Flip: augment.Flip, Draws: augment.Draws.Split(uint64(indices[i]))}
		_, err := s.store.with(place, view, func(m image.Image) { view.Render(b.Images[i*size:][:size], m, jitter) })
		return err
	})
}
