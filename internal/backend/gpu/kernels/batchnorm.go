package kernels

import (
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

type (
	batchStatsArgs struct {
		compute.BatchStats
		Cut     channelCut
		Partial partialSums
	}
	batchNormArgs struct {
		compute.BatchNorm
		Cut channelCut
	}
	batchNormSumsArgs struct {
		compute.BatchNormSums
		Cut     channelCut
		Partial partialSums
	}
	batchNormInputGradArgs struct {
		compute.BatchNormInputGrad
		Cut channelCut
	}
)

var (
	batchMomentsKernel       = gpu.Define[batchStatsArgs](normSource, "batchMoments")
	batchStatsKernel         = gpu.Define[batchStatsArgs](normSource, "batchStats")
	batchNormKernel          = gpu.Define[batchNormArgs](normSource, "batchNorm")
	batchNormSumsKernel      = gpu.Define[batchNormSumsArgs](normSource, "batchNormSums")
	batchNormInputGradKernel = gpu.Define[batchNormInputGradArgs](normSource, "batchNormInputGrad")
	trackKernel              = gpu.Define[compute.Track](normSource, "track")
)

func init() {
	implement(batchStats)
	implement(batchNormSums)
	implement(func(w *gpu.Work, k compute.BatchNorm) {
		cut := cutChannels(k.Norm.Shape)
		launchPieces(w, batchNormKernel, cut, batchNormArgs{k, cut})
	})
	implement(func(w *gpu.Work, k compute.BatchNormInputGrad) {
		cut := cutChannels(k.Norm.Shape)
		launchPieces(w, batchNormInputGradKernel, cut, batchNormInputGradArgs{k, cut})
	})
	implement(func(w *gpu.Work, k compute.Track) { trackKernel.Launch(w, 1, gpu.Threads, k) })
}

func batchStats(w *gpu.Work, k compute.BatchStats) {
	if k.X.Len() == 0 {
		w.Clear(k.Stats)
		return
	}
	cut := cutChannels(k.Shape)
	args := batchStatsArgs{k, cut, newPartialSums(w, cut.Channels, cut.pieces(), doublePair)}
	launchPieces(w, batchMomentsKernel, cut, args)
	launchTeams(w, batchStatsKernel, args.Partial.Adders, args)
}

func batchNormSums(w *gpu.Work, k compute.BatchNormSums) {
	cut := cutChannels(k.Norm.Shape)
	partial := newPartialSums(w, cut.Channels, cut.pieces(), floatPair)
	launchPieces(w, batchNormSumsKernel, cut, batchNormSumsArgs{k, cut, partial})
	channelTotals{k.DWeight, k.DBias, k.Sums, partial}.add(w)
}
