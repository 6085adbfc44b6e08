// Package kernels is package compute's kernel set on a GPU. The table in this file says how each kernel is queued, the
// other Go files cut the larger ones into launches, and the CUDA C files have their code. The CPU's Run methods say what
// they compute.
package kernels

import (
	"embed"
	"fmt"
	"reflect"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

//go:embed *.cu *.cuh
var files embed.FS

// These are filled in as the package is initialised.
var (
	sources   []*gpu.Source
	launchers = map[reflect.Type]func(*gpu.Work, driver.Kernel){}
)

var (
	accumulateSource  = source("accumulate.cu")
	updateSource      = source("update.cu")
	convertSource     = source("convert.cu")
	elementwiseSource = source("random.cuh", "exp.cuh", "elementwise.cu")
	matrixSource      = source("matrix.cu")
	imagesSource      = source("images.cu")
	normSource        = source("channels.cu", "batchnorm.cu", "groupnorm.cu")
	attentionSource   = source("random.cuh", "tiles.cuh", "attention.cu")
	lookupSource      = source("lookup.cu")
	rowsSource        = source("rows.cuh", "rows.cu")
	lossesSource      = source("exp.cuh", "rows.cuh", "losses.cu")
)

func init() {
	implement(func(w *gpu.Work, k compute.Accumulate) { accumulate(w, k, k.Dst.Len()) })
	implement(measureRows)
	implement(adam)
	each(updateSource, "adam8", func(k compute.Adam8) int { return fours(k.Master) })
	each(updateSource, "sgd", func(k compute.SGD) int { return fours(k.Master) })
	implement(convert)
	implement(fill)
	each(convertSource, "strided", compute.Strided.Len)
	each(convertSource, "follow", func(k compute.Follow) int { return k.Master.Len() })

	each(elementwiseSource, "map", func(k compute.Map) int { return fours(k.Dst) })
	each(elementwiseSource, "dropout", func(k compute.Dropout) int { return fours(k.Dst) })
	each(elementwiseSource, "rotary", func(k compute.Rotary) int { return k.Y.Len() / 2 })

	implement(matMul)
	implement(attention)
	implement(attentionGrad)
	implement(conv)
	implement(convInputGrad)
	implement(convWeightGrad)
	implement(moveChannels)
	each(imagesSource, "maxPool", func(k compute.MaxPool) int { return k.Y.Len() })
	each(imagesSource, "maxPoolGrad", func(k compute.MaxPoolGrad) int { return k.DX.Len() })
	each(imagesSource, "avgPool", func(k compute.AvgPool) int { return k.Y.Len() })
	each(imagesSource, "avgPoolGrad", func(k compute.AvgPoolGrad) int { return k.DX.Len() })

	implement(batchStats)
	implement(batchNorm)
	implement(batchNormSums)
	implement(batchNormInputGrad)
	implement(func(w *gpu.Work, k compute.Track) { trackKernel.Launch(w, 1, gpu.Threads, k) })
	implement(groupNorm)
	implement(groupNormGrad)

	implement(moveRows)
	each(lookupSource, "scatterRows", func(k compute.ScatterRows) int { return k.Tile.Len() })
	each(lookupSource, "gatherRows", func(k compute.GatherRows) int { return k.Rows.Len() * k.Width })
	implement(sumEachRow)
	implement(sumRows)
	each(rowsSource, "fillEachRow", func(k compute.FillEachRow) int { return fours(k.Dst) })
	eachRow(rowsSource, "argMax", func(k compute.ArgMax) (int, int) { return k.Dst.Len(), k.Src.Len() })
	each(rowsSource, "pick", func(k compute.Pick) int { return k.Dst.Len() })
	each(rowsSource, "pickGrad", func(k compute.PickGrad) int { return fours(k.Dst) })
	eachRow(rowsSource, "unitRows", func(k compute.UnitRows) (int, int) { return k.Factors.Len(), k.Src.Len() })
	eachRow(rowsSource, "unitRowsGrad", func(k compute.UnitRowsGrad) (int, int) { return k.Factors.Len(), k.Dst.Len() })

	eachRow(lossesSource, "digest", func(k compute.Digest) (int, int) { return k.Labels.Len(), k.Logits.Len() })
	each(lossesSource, "digestGrad", func(k compute.DigestGrad) int { return fours(k.DLogits) })
	each(lossesSource, "crossEntropy", func(k compute.CrossEntropy) int { return k.Loss.Len() })
	each(lossesSource, "crossEntropyGrad", func(k compute.CrossEntropyGrad) int { return k.DLoss.Len() })
	each(lossesSource, "mergeDigests", func(k compute.MergeDigests) int { return k.Merged.Len() / compute.DigestLen })
	each(lossesSource, "mergeDigestsGrad", func(k compute.MergeDigestsGrad) int { return k.DMerged.Len() / compute.DigestLen })
	implement(marginLogits)
	each(lossesSource, "marginLogitsGrad", func(k compute.MarginLogitsGrad) int { return fours(k.DCosines) })
}

// source names some headers, and then the file that uses them.
func source(names ...string) *gpu.Source {
	sources = append(sources, &gpu.Source{Files: files, Names: names})
	return sources[len(sources)-1]
}

// implement makes launch the way to queue kernels of its type.
func implement[K driver.Kernel](launch func(*gpu.Work, K)) {
	launchers[reflect.TypeFor[K]()] = func(w *gpu.Work, k driver.Kernel) { launch(w, k.(K)) }
}

// each implements K by one function of a source, which goes over so many things.
func each[K driver.Kernel](in *gpu.Source, name string, things func(k K) int) {
	kernel := gpu.Define[K](in, name)
	implement(func(w *gpu.Work, k K) { kernel.Each(w, things(k), k) })
}

// eachRow implements K by one function of a source, which takes a block for each row.
func eachRow[K driver.Kernel](in *gpu.Source, name string, size func(k K) (rows, values int)) {
	kernel := gpu.Define[K](in, name)
	implement(func(w *gpu.Work, k K) {
		rows, values := size(k)
		blockPerRow(w, kernel, rows, values, k)
	})
}

// fours returns the number of things in a buffer, to a kernel whose threads take four values at a time.
func fours(b device.Buffer) int { return ceilDiv(b.Len(), 4) }

// Launch queues any of the kernels.
func Launch(w *gpu.Work, k driver.Kernel) {
	launch, ok := launchers[reflect.TypeOf(k)]
	if !ok {
		panic(fmt.Sprintf("kernels: a GPU has no %T", k))
	}
	launch(w, k)
}

func ceilDiv(n, by int) int { return (n + by - 1) / by }
