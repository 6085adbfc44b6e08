package picture

import (
	"bytes"
	"flag"
	"fmt"
	"image"
	"image/jpeg"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/zeroshard/zeroshard/internal/backend/random"
)

func TestRendersExactlyAsTimmDoes(t *testing.T) {
	for _, s := range samplesOf(t, "rendered") {
		assert.Equal(t, s.Want, levels(t, s.View, decoded(t, s.File), Jitter{}), s.Name)
	}
}

func noise(bounds image.Rectangle, seed uint64) *image.NRGBA {
	m, draws := image.NewNRGBA(bounds), random.New(seed, "noise")
	for i := range m.Pix {
		m.Pix[i] = byte(draws.Bits(uint64(i)))
	}
	return m
}

func TestAPictureOfTheViewsSizeIsTakenAsItIs(t *testing.T) {
	m := noise(image.Rect(0, 0, 610, 9), 1).SubImage(image.Rect(3, 2, 603, 7)).(*image.NRGBA)
	var want []byte
	for channel := range 3 {
		for y := 2; y < 7; y++ {
			for x := 3; x < 603; x++ {
				want = append(want, m.Pix[m.PixOffset(x, y)+channel])
			}
		}
	}
	assert.Equal(t, want, levels(t, View{3, 5, 600, 0.875, "bicubic"}, m, Jitter{}))
}

func TestAPictureThatStartsAwayFromTheOriginIsRendered(t *testing.T) {
	m := decoded(t, fileNamed(t, "444.jpg")).(*image.YCbCr)
	want := whole(t, m)
	m.Rect = m.Rect.Add(image.Pt(-5, 3))
	assert.InDeltaSlice(t, want, whole(t, m), 1) // Go's conversion to RGB rounds in another way
}

// A jittered window must be a piece of the whole resized picture, which is black beyond its edges.
func TestAWindowIsCutFromTheResizedPicture(t *testing.T) {
	seeded := false
	flag.Visit(func(f *flag.Flag) { seeded = seeded || f.Name == "rapid.seed" })
	if !seeded {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		side, seed := rapid.IntRange(1, 24), rapid.Uint64().Draw(t, "seed")
		v := View{
			Channels: rapid.SampledFrom([]int{1, 3}).Draw(t, "channels"),
			Height:   side.Draw(t, "height"), Width: side.Draw(t, "width"),
			CropPct: rapid.Float64Range(0.7, 1.3).Draw(t, "share"),
			Filter:  rapid.SampledFrom([]string{"bilinear", "bicubic"}).Draw(t, "filter"),
		}
		own := image.Pt(side.Draw(t, "columns"), side.Draw(t, "rows"))
		m, size := noise(image.Rectangle{Max: own}.Add(image.Pt(-3, 5)), seed), own
		if own != image.Pt(v.Width, v.Height) {
			size = v.resized(own)
		}
		all := canvas{make([]float32, v.Channels*size.X*size.Y), v.Channels, image.Rectangle{Max: size}}
		v.filter().resample(all, m, size)

		j := Jitter{Crop: true, Draws: random.New(seed, "jitter")}
		corner := image.Pt(j.place(0, size.X, v.Width), j.place(1, size.Y, v.Height))
		got := levels(t, v, m, j)
		want := make([]byte, len(got))
		for i := range want {
			if p := corner.Add(image.Pt(i%v.Width, i/v.Width%v.Height)); p.In(all.window) {
				want[i] = byte(all.values[(i/v.Width/v.Height*size.Y+p.Y)*size.X+p.X]*255 + 0.5)
			}
		}
		require.Equal(t, want, got)
	})
}

func TestCropReachesEveryPlaceAndNoOther(t *testing.T) {
	for _, c := range []struct{ size, window, lo, hi int }{
		{32, 32, -4, 4}, {28, 28, -3, 3}, {256, 224, -12, 44}, {280, 224, 0, 56}, {341, 224, 0, 117}, {4, 4, 0, 0},
	} {
		seen := map[int]bool{}
		for seed := range uint64(2000) {
			seen[Jitter{Crop: true, Draws: random.New(seed, "")}.place(0, c.size, c.window)] = true
		}
		places := slices.Sorted(maps.Keys(seen))
		assert.Equal(t, []int{c.lo, c.hi, c.hi - c.lo + 1}, []int{places[0], places[len(places)-1], len(places)}, c)
	}
}

func TestShiftsAndFlipsAreIndependent(t *testing.T) {
	v, m, outcomes := View{Channels: 1, Height: 8, Width: 8}, noise(image.Rect(0, 0, 8, 8), 2), map[string]bool{}
	for seed := range uint64(300) {
		outcomes[string(levels(t, v, m, Jitter{true, true, random.New(seed, "")}))] = true
	}
	assert.Len(t, outcomes, 3*3*2)
}

func TestFlipMirrorsHalfOfTheSamples(t *testing.T) {
	v, m := View{Channels: 3, Height: 4, Width: 5}, noise(image.Rect(0, 0, 9, 7), 3)
	plain, mirrored := levels(t, v, m, Jitter{}), levels(t, v, m, Jitter{})
	for row := range slices.Chunk(mirrored, v.Width) {
		slices.Reverse(row)
	}
	counts := map[string]int{}
	for seed := range uint64(1000) {
		counts[string(levels(t, v, m, Jitter{Flip: true, Draws: random.New(seed, "")}))]++
	}
	assert.Equal(t, 1000, counts[string(plain)]+counts[string(mirrored)])
	assert.InDelta(t, 500, counts[string(mirrored)], 50)
}

func BenchmarkRender(b *testing.B) {
	run := func(name string, v View, m image.Image) {
		dst := make([]float32, v.Channels*v.Height*v.Width)
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				v.Render(dst, m, Jitter{})
			}
		})
	}
	run("IDX", View{Channels: 1, Height: 28, Width: 28}, image.NewGray(image.Rect(0, 0, 28, 28)))
	run("CIFAR", View{Channels: 3, Height: 32, Width: 32}, noise(image.Rect(0, 0, 32, 32), 1))
	imageNet := View{3, 224, 224, 0.95, "bicubic"}
	for _, size := range []image.Point{{500, 375}, {4000, 3000}} {
		var file bytes.Buffer
		require.NoError(b, jpeg.Encode(&file, noise(image.Rectangle{Max: size}, 1), nil))
		run(fmt.Sprintf("%dx%d", size.X, size.Y), imageNet, decoded(b, file.Bytes()))
	}
}
