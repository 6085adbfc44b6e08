package kernels

import (
	"cmp"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

type sortedScatter struct {
	compute.ScatterRows
	Keys device.Buffer // an int64 for each id
}

// A key merge takes Count keys that are in order in runs of Sorted, and puts them in order in runs of Merged.
type keyMerge struct {
	Dst, Src              device.Buffer
	Count, Sorted, Merged int
}

var (
	moveRowsKernel    = gpu.Define[compute.MoveRows](lookupSource, "moveRows")
	makeKeysKernel    = gpu.Define[sortedScatter](lookupSource, "makeKeys")
	mergeKeysKernel   = gpu.Define[keyMerge](lookupSource, "mergeKeys")
	scatterRowsKernel = gpu.Define[sortedScatter](lookupSource, "scatterRows")
)

func moveRows(w *gpu.Work, k compute.MoveRows) {
	const mostMoves = 64 << 10 // in a launch, whose lists take scratch memory
	order := make([]int, len(k.To))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(k.To[a]-k.To[b], a-b) })
	for moves := range slices.Chunk(order, mostMoves) {
		sorted := k
		sorted.To, sorted.From = nil, nil
		for _, i := range moves {
			if sorted.To = append(sorted.To, k.To[i]); k.Src.Size() > 0 {
				sorted.From = append(sorted.From, k.From[i])
			}
		}
		moveRowsKernel.Each(w, len(moves)*k.Width, sorted)
	}
}

func scatterRows(w *gpu.Work, k compute.ScatterRows) {
	const keyBytes, runsPerMerge = 8, 16
	if w.Clear(k.Tile); k.Src.Len() == 0 {
		return
	}
	n := k.IDs.Len()
	keys, spare := w.Scratch(device.Byte, n*keyBytes), w.Scratch(device.Byte, n*keyBytes)
	makeKeysKernel.Each(w, n, sortedScatter{k, keys})
	for sorted := 1; sorted < n; sorted *= runsPerMerge {
		mergeKeysKernel.Each(w, n, keyMerge{spare, keys, n, sorted, sorted * runsPerMerge})
		keys, spare = spare, keys
	}
	scatterRowsKernel.Each(w, k.Src.Len(), sortedScatter{k, keys})
}
