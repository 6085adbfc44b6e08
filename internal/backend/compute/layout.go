package compute

import "github.com/zeroshard/zeroshard/device"

// MoveChannels sets Dst[Batch,Pixels,Channels] to Src[Batch,Channels,Pixels] if Last is set, and otherwise moves
// the channels the other way.
type MoveChannels struct {
	Dst, Src                device.Buffer
	Batch, Channels, Pixels int
	Last                    bool
}

// Run implements driver.Kernel.
func (k MoveChannels) Run() {
	dst := newImages(k.Dst, k.Batch, k.Channels, 1, k.Pixels, k.Last)
	src := newImages(k.Src, k.Batch, k.Channels, 1, k.Pixels, !k.Last)
	channels := evenCut(k.Channels, bandChannels, lineFloats)
	pixels := evenCut(k.Pixels, bandFloats/channels.size, lineFloats)
	samples := evenCut(k.Batch, bandFloats/channels.size/pixels.size, 1)
	eachBlock(samples, pixels, channels, func(w *workspace, samples, pixels, channels span) {
		w.write(dst, w.read(src, box{samples, channels, span{0, 1}, pixels}))
	})
}
