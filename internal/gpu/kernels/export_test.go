package kernels

import (
	"maps"
	"reflect"
	"slices"

	"github.com/zeroshard/zeroshard/internal/gpu"
)

func Sources() []*gpu.Source { return sources }

func Implemented() []reflect.Type { return slices.Collect(maps.Keys(launchers)) }

var MostSlabSums = &mostSlabSums
