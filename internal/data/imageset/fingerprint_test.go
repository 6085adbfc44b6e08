package imageset_test

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/testkit/imagesettest"
)

func TestFingerprintIsOfImagesLabelsAndOrder(t *testing.T) {
	of := func(files fstest.MapFS) uint64 {
		set, _ := open(t, mapped(files), imageset.Train, imageset.Options{})
		return set.Fingerprint()
	}
	plain, repainted := of(dots("a/1.png a/2.png b/3.png")), dots("a/1.png a/2.png b/3.png")
	repainted["b/3.png"] = flat(9, 1, 1)
	assert.Equal(t, plain, of(dots("a/x.png a/y.png b/z.png")))
	assert.NotEqual(t, plain, of(repainted))
	assert.NotEqual(t, plain, of(dots("a/1.png b/2.png b/3.png")), "a label")
	assert.NotEqual(t, plain, of(dots("a/2.png a/1.png b/3.png")), "the order")

	raw := func(pixels ...byte) uint64 { return imagesettest.Grey(t, 1, 1, pixels, []byte{0, 1}).Fingerprint() }
	assert.NotEqual(t, raw(1, 2), raw(1, 3))
}
