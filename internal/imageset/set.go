// Package imageset holds labelled images in memory, and finds them in a folder.
package imageset

import (
	"fmt"
	"slices"
)

// A Shape is the size of one image.
type Shape struct {
	Channels int `json:"channels"`
	Height   int `json:"height"`
	Width    int `json:"width"`
}

// Len returns the number of values in one image.
func (s Shape) Len() int { return s.Channels * s.Height * s.Width }

func (s Shape) String() string { return fmt.Sprintf("%dx%dx%d", s.Channels, s.Height, s.Width) }

// A Set is one or more images of one shape, each with a label.
type Set struct {
	Shape  Shape
	Pixels []byte
	Labels []byte
}

// Len returns the number of images.
func (s Set) Len() int { return len(s.Labels) }

// Classes returns one more than the highest label.
func (s Set) Classes() int { return int(slices.Max(s.Labels)) + 1 }

// First returns the first n images, or all if there are fewer.
func (s Set) First(n int) Set {
	n = min(n, s.Len())
	return Set{s.Shape, s.Pixels[:n*s.Shape.Len()], s.Labels[:n]}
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

// Load replaces b with the images of s at the given indices, reusing its memory.
func (b *Batch) Load(s Set, indices []int) {
	size := s.Shape.Len()
	b.Shape, b.Indices, b.Labels = s.Shape, indices, b.Labels[:0]
	b.Images = slices.Grow(b.Images[:0], len(indices)*size)[:len(indices)*size]
	for i, index := range indices {
		b.Labels = append(b.Labels, int32(s.Labels[index]))
		image := b.Images[i*size:][:size]
		for j, pixel := range s.Pixels[index*size:][:size] {
			image[j] = float32(pixel) / 255
		}
	}
}
