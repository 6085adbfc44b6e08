package imageset_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/testkit/imagesettest"
)

func TestClassesNamedByNumbers(t *testing.T) {
	data, words := mapped(dots("1/a.png 10/a.png 2/a.png")), strings.Fields
	for name, c := range map[string]struct {
		options imageset.Options
		heldOut bool
		names   []string
		labels  []int32 // of the pictures in 1, 10 and 2
	}{
		"by value":                       {imageset.Options{}, false, words("1 2 10"), []int32{0, 2, 1}},
		"as many as the model's":         {imageset.Options{Classes: 3}, true, words("1 2 10"), []int32{0, 2, 1}},
		"beyond the model's":             {imageset.Options{Classes: 10}, true, words("1 2 10"), []int32{0, 2, 1}},
		"some of the model's":            {imageset.Options{Classes: 11}, true, nil, []int32{1, 10, 2}},
		"the model's names":              {imageset.Options{Names: words("1 10 2")}, true, words("1 10 2"), []int32{0, 1, 2}},
		"an earlier order":               {imageset.Options{Order: words("1 10 2")}, false, words("1 10 2"), []int32{0, 1, 2}},
		"some of an earlier order":       {imageset.Options{Classes: 4, Order: words("0 1 10 2")}, true, words("0 1 10 2"), []int32{1, 2, 3}},
		"training on fewer than earlier": {imageset.Options{Order: words("0 1 10 2")}, false, words("1 2 10"), []int32{0, 2, 1}},
		"an order of other classes":      {imageset.Options{Order: words("1 10 3")}, false, words("1 2 10"), []int32{0, 2, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			set, _ := open(t, data, imageset.Train, c.options)
			if c.heldOut {
				var err error
				set, err = data.OpenHeldOut(t.Context(), c.options)
				require.NoError(t, err)
				defer set.Close()
			}
			assert.Equal(t, c.names, set.Names())
			assert.Equal(t, c.labels, imagesettest.All(t, set).Labels)
		})
	}
}

// A checkpoint of a run whose classes are in the order of text holds this fingerprint.
func TestEarlierOrderKeepsItsFingerprint(t *testing.T) {
	numbered, _ := open(t, mapped(dots("1/a.png 10/a.png 2/a.png")), imageset.Train, imageset.Options{Order: []string{"1", "10", "2"}})
	worded, _ := open(t, mapped(dots("a/a.png b/a.png c/a.png")), imageset.Train, imageset.Options{})
	assert.Equal(t, worded.Fingerprint(), numbered.Fingerprint())
}
