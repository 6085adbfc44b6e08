package gpu

import (
	"cmp"
	"runtime"

	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

// smallUpload is the most bytes that are worth copying twice, so as not to wait for the GPU.
const smallUpload = 256 << 10

// Upload implements driver.Driver.
func (g *GPU) Upload(dst, src []byte) error {
	if len(src) <= smallUpload {
		g.mu.Lock()
		defer g.mu.Unlock()
		return g.Do(func() error { return g.work.staging.send(dst, src) })
	}
	defer runtime.KeepAlive(src)
	return g.beside(g.upload, func() nvidia.Result {
		return g.cu.MemcpyHtoDAsync(nvidia.AddressOf(dst), &src[0], uint64(len(src)), g.upload)
	})
}

// Download implements driver.Driver.
func (g *GPU) Download(dst, src []byte) error {
	if len(src) == 0 {
		return g.Wait()
	}
	defer runtime.KeepAlive(dst)
	return g.beside(g.download, func() nvidia.Result {
		return g.cu.MemcpyDtoHAsync(&dst[0], nvidia.AddressOf(src), uint64(len(src)), g.download)
	})
}

// Copy implements driver.Driver.
func (g *GPU) Copy(dst, src []byte) error {
	return g.Do(func() error {
		return g.cu.MemcpyDtoDAsync(nvidia.AddressOf(dst), nvidia.AddressOf(src), uint64(len(src)), g.compute).Err()
	})
}

// beside queues a copy on a stream of its own, after the work queued so far, and waits for it.
func (g *GPU) beside(stream nvidia.Stream, queue func() nvidia.Result) error {
	return g.Do(func() error {
		var e nvidia.Event // It sleeps, since the host's processors may have updates to make.
		if err := g.cu.EventCreate(&e, nvidia.EventUntimed|nvidia.EventSleeps).Err(); err != nil {
			return err
		}
		defer g.cu.EventDestroy(e)
		if err := cmp.Or(g.cu.EventRecord(e, g.compute), g.cu.StreamWaitEvent(stream, e, 0)).Err(); err != nil {
			return err
		}
		return cmp.Or(queue(), g.cu.EventRecord(e, stream), g.cu.EventSynchronize(e)).Err()
	})
}
