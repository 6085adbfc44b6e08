package kernels

import (
	"fmt"
	"math/bits"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

const lanesInWarp = 32

// Teams is a grid with a team of threads for each of Count things. A team is a block, or else a warp or a part of one.
type teams struct {
	Count int
	Size  int32 // a power of 2
}

// teamSize gives each thread a few of so many loads, and has enough threads to use the whole of a cache line.
func teamSize(loads int) int32 {
	const loadsEach, least, most = 8, 8, 1024
	threads := min(max(ceilDiv(loads, loadsEach), least), max(loads, 1), most)
	return 1 << bits.Len(uint(threads-1))
}

func launchTeams[Args any](w *gpu.Work, kernel gpu.Kernel[Args], t teams, args Args) {
	all, threads := t.Count*int(t.Size), int(t.Size)
	if threads <= lanesInWarp {
		threads = min(max(ceilDiv(all, lanesInWarp), 1)*lanesInWarp, gpu.Threads)
	}
	kernel.Launch(w, ceilDiv(all, threads), threads, args)
}

// A channelCut gives each thread a piece of one channel: every RowStep-th row, and in those every PlaceStep-th place.
type channelCut struct {
	compute.ChannelShape
	RowStep, PlaceStep int
}

// cutChannels makes no pieces of empty channels.
func cutChannels(s compute.ChannelShape) channelCut {
	const enoughThreads, leastRows = 1 << 18, 8
	pieces := ceilDiv(enoughThreads, max(s.Channels, 1))
	places := min(s.Spatial, pieces)
	return channelCut{s, min(ceilDiv(s.Rows, leastRows), pieces/max(places, 1)), places}
}

// pieces returns the number in a channel.
func (c channelCut) pieces() int { return c.RowStep * c.PlaceStep }

func launchPieces[Args any](w *gpu.Work, kernel gpu.Kernel[Args], c channelCut, args Args) {
	kernel.Launch(w, ceilDiv(c.Channels*c.pieces(), gpu.Threads), gpu.Threads, args)
}

// Partial sums are two for each piece of each channel, laid out as [channels, Pieces, 2]. A second launch, with a team
// for each channel, adds them up.
type partialSums struct {
	Values device.Buffer
	Pieces int
	Adders teams
}

// The sizes of a pair of sums.
const floatPair, doublePair = 8, 16

func newPartialSums(w *gpu.Work, channels, pieces, pair int) partialSums {
	return partialSums{w.Scratch(device.Byte, channels*pieces*pair), pieces, teams{channels, teamSize(pieces)}}
}

// Channel totals are the gradients of a weight and a bias. Both has one and then the other, and any may be absent.
type channelTotals struct {
	DWeight, DBias, Both device.Buffer
	Partial              partialSums
}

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
	addChannelPiecesKernel   = gpu.Define[channelTotals](normSource, "addChannelPieces")
	batchMomentsKernel       = gpu.Define[batchStatsArgs](normSource, "batchMoments")
	batchStatsKernel         = gpu.Define[batchStatsArgs](normSource, "batchStats")
	batchNormKernel          = gpu.Define[batchNormArgs](normSource, "batchNorm")
	batchNormSumsKernel      = gpu.Define[batchNormSumsArgs](normSource, "batchNormSums")
	batchNormInputGradKernel = gpu.Define[batchNormInputGradArgs](normSource, "batchNormInputGrad")
	trackKernel              = gpu.Define[compute.Track](normSource, "track")
)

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

func batchNorm(w *gpu.Work, k compute.BatchNorm) {
	cut := cutChannels(k.Norm.Shape)
	launchPieces(w, batchNormKernel, cut, batchNormArgs{k, cut})
}

func batchNormInputGrad(w *gpu.Work, k compute.BatchNormInputGrad) {
	cut := cutChannels(k.Norm.Shape)
	launchPieces(w, batchNormInputGradKernel, cut, batchNormInputGradArgs{k, cut})
}

func batchNormSums(w *gpu.Work, k compute.BatchNormSums) {
	cut := cutChannels(k.Norm.Shape)
	partial := newPartialSums(w, cut.Channels, cut.pieces(), floatPair)
	launchPieces(w, batchNormSumsKernel, cut, batchNormSumsArgs{k, cut, partial})
	launchTeams(w, addChannelPiecesKernel, partial.Adders, channelTotals{k.DWeight, k.DBias, k.Sums, partial})
}

// A groupLayout tells each group's team where its values are: in runs that are Stride apart. Those are its channels, or
// with Across they are its pixels, and go across its channels. The team counts the values up to Extent, in fours, and
// Run to a run. With Across that is padded, so that four are always of one pixel.
type groupLayout struct {
	compute.GroupNormShape
	Grid                       teams
	Across                     bool
	Width, Run, Stride, Extent int32
	PerValue                   float64
	// Uniform is the type of all the large operands if every four are whole and aligned in them, and otherwise 0.
	// It chooses quicker code for the same sums.
	Uniform int
}

type (
	groupNormArgs struct {
		compute.GroupNorm
		Layout groupLayout
	}
	// If there are ChannelThreads, so many take each channel of a sample, and leave its sums as a piece in Partial.
	groupNormGradArgs struct {
		compute.GroupNormGrad
		Layout         groupLayout
		ChannelThreads int32
		Partial        partialSums
	}
	groupNormSumsArgs struct {
		compute.GroupNormGrad
		Uniform, RowsInSample int
		Cut                   channelCut
		Partial               partialSums
	}
)

var (
	groupNormKernel     = gpu.Define[groupNormArgs](normSource, "groupNorm")
	groupNormGradKernel = gpu.Define[groupNormGradArgs](normSource, "groupNormGrad")
	groupNormSumsKernel = gpu.Define[groupNormSumsArgs](normSource, "groupNormSums")
)

func layOutGroups(w *gpu.Work, s compute.GroupNormShape, channelsLast bool, x device.Buffer, others ...device.Buffer) groupLayout {
	const mostValues = 1<<31 - 1
	width, across := s.Channels/s.Groups, channelsLast || s.Spatial == 1
	runs, run, stride, unbroken := width, s.Spatial, s.Spatial, width*s.Spatial
	if across {
		runs, run, stride, unbroken = s.Spatial, ceilDiv(width, 4)*4, s.Channels, width
	}
	if max(runs*run, stride) > mostValues {
		w.Must(fmt.Errorf("groups of %d channels of %d values are too large for a GPU", width, s.Spatial))
	}
	l := groupLayout{
		GroupNormShape: s, Grid: teams{s.Batch * s.Groups, teamSize(ceilDiv(runs*run, 4))}, Across: across,
		Width: int32(width), Run: int32(run), Stride: int32(stride), Extent: int32(runs * run), PerValue: 1 / float64(width*s.Spatial),
	}
	uniform := unbroken%4 == 0
	for _, b := range append(others, x) {
		uniform = uniform && (b.Len() == 0 || b.DType() == x.DType() && uint64(w.Address(b))%uint64(4*x.DType().Size()) == 0)
	}
	if uniform {
		l.Uniform = int(x.DType())
	}
	return l
}

func groupNorm(w *gpu.Work, k compute.GroupNorm) {
	if k.X.Len() == 0 {
		w.Clear(k.Stats)
		return
	}
	l := layOutGroups(w, k.Shape, k.ChannelsLast, k.X, k.Y)
	launchTeams(w, groupNormKernel, l.Grid, groupNormArgs{k, l})
}

// groupNormGrad gets the parameters' sums on the way to the input's gradient, where a channel is a run. Elsewhere there
// would be as many sums as values, so they take a pass of their own.
func groupNormGrad(w *gpu.Work, k compute.GroupNormGrad) {
	if k.X.Len() == 0 {
		w.Clear(k.DWeight)
		w.Clear(k.DBias)
		return
	}
	s, l := k.Shape, layOutGroups(w, k.Shape, k.ChannelsLast, k.X, k.DY, k.DX)
	args, trained := groupNormGradArgs{GroupNormGrad: k, Layout: l}, k.DWeight.Len()+k.DBias.Len() > 0
	if !l.Across && s.Batch*s.Channels*floatPair <= gpu.ScratchBytes {
		args.ChannelThreads, args.Partial = l.channelThreads(), newPartialSums(w, s.Channels, s.Batch, floatPair)
	} else if trained {
		args.Partial = groupNormSums(w, k, l)
	}
	if args.ChannelThreads > 0 || k.DX.Len() > 0 {
		launchTeams(w, groupNormGradKernel, l.Grid, args)
	}
	if trained {
		totals := channelTotals{DWeight: k.DWeight, DBias: k.DBias, Partial: args.Partial}
		launchTeams(w, addChannelPiecesKernel, args.Partial.Adders, totals)
	}
}

// channelThreads divides a team among its channels, unless they are so few that most of it would stand idle.
func (l groupLayout) channelThreads() int32 {
	threads := min(teamSize(ceilDiv(l.Spatial, 4)), lanesInWarp, l.Grid.Size)
	if l.Width < l.Grid.Size/threads/2 {
		return l.Grid.Size
	}
	return threads
}

func groupNormSums(w *gpu.Work, k compute.GroupNormGrad, l groupLayout) partialSums {
	shape := compute.ChannelShape{Rows: l.Batch, Channels: l.Channels, Spatial: l.Spatial}
	if l.Across {
		shape.Rows, shape.Spatial = l.Batch*l.Spatial, 1
	}
	cut := cutChannels(shape)
	partial := newPartialSums(w, cut.Channels, cut.pieces(), floatPair)
	launchPieces(w, groupNormSumsKernel, cut, groupNormSumsArgs{k, l.Uniform, shape.Rows / l.Batch, cut, partial})
	return partial
}
