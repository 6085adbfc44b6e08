package picture

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"image"
	"math"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// A sample is a file from scripts/picture_fixtures.py, with what PIL or timm makes of it.
type sample struct {
	Name   string
	File   []byte
	Stored int // channels
	View   View
	Want   []byte // [channels,height,width]
	Luma   []byte // the same in one channel
}

var readFixtures = sync.OnceValues(func() (groups map[string][]sample, err error) {
	file, err := os.Open("testdata/pictures.json.gz")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	err = json.NewDecoder(text).Decode(&groups)
	return groups, err
})

func samplesOf(t testing.TB, group string) []sample {
	groups, err := readFixtures()
	require.NoError(t, err)
	require.NotEmpty(t, groups[group])
	return groups[group]
}

// fileNamed returns a copy of one of the files that are decoded.
func fileNamed(t testing.TB, name string) []byte {
	all := samplesOf(t, "decoded")
	i := slices.IndexFunc(all, func(s sample) bool { return s.Name == name })
	require.GreaterOrEqual(t, i, 0, name)
	return slices.Clone(all[i].File)
}

func decoded(t testing.TB, file []byte) image.Image {
	m, err := Decode(bytes.NewReader(file))
	require.NoError(t, err)
	return m
}

// levels renders over values that are not levels, and returns the result in 255ths, which must be exact.
func levels(t require.TestingT, v View, m image.Image, j Jitter) []byte {
	values := slices.Repeat([]float32{-1}, v.Channels*v.Height*v.Width)
	v.Render(values, m, j)
	result := make([]byte, len(values))
	for i, value := range values {
		result[i] = byte(math.Round(float64(value) * 255))
		if value != float32(result[i])/255 {
			require.Failf(t, "not a level", "value %d is %v", i, value)
		}
	}
	return result
}

// whole returns all of a picture's levels.
func whole(t testing.TB, m image.Image) []byte {
	return levels(t, View{Channels: 3, Height: m.Bounds().Dy(), Width: m.Bounds().Dx()}, m, Jitter{})
}
