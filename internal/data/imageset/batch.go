package imageset

import (
	"image"
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/format/picture"
)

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
