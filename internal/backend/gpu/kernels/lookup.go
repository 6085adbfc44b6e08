package kernels

import (
	"cmp"
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

var moveRowsKernel = gpu.Define[compute.MoveRows](lookupSource, "moveRows")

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
