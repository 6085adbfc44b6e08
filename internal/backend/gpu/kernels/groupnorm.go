package kernels

import (
	"fmt"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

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

func init() {
	implement(groupNorm)
	implement(groupNormGrad)
}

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
		channelTotals{DWeight: k.DWeight, DBias: k.DBias, Partial: args.Partial}.add(w)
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
