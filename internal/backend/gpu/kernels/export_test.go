package kernels

import (
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

func Sources() []*gpu.Source { return sources }

func Implemented() []reflect.Type { return slices.Collect(maps.Keys(launchers)) }

var MostSlabSums = &mostSlabSums

// CutSmall has products cut into pieces of so many bytes, until the test ends.
func CutSmall(t *testing.T, bytes int) {
	usual := pieceBytes
	pieceBytes = bytes
	t.Cleanup(func() { pieceBytes = usual })
}
