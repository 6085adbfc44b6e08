package kernels

import (
	"math/bits"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

var (
	normSource             = source("channels.cu", "batchnorm.cu", "groupnorm.cu")
	addChannelPiecesKernel = gpu.Define[channelTotals](normSource, "addChannelPieces")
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

func (c channelCut) threads() int { return c.Channels * c.pieces() }

func launchPieces[Args any](w *gpu.Work, kernel gpu.Kernel[Args], c channelCut, args Args) {
	kernel.Launch(w, ceilDiv(c.threads(), gpu.Threads), gpu.Threads, args)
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

func (t channelTotals) add(w *gpu.Work) { launchTeams(w, addChannelPiecesKernel, t.Partial.Adders, t) }
