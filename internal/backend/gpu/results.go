package gpu

import (
	"cmp"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

const resultBytes = 1 << 20

// results are the few bytes that kernels have for the host. They lie side by side, and so cross in one copy.
type results struct {
	onGPU   device.Buffer // zeros, from used on
	onHost  []byte
	used    int
	deliver []func()
}

func (r *results) open(g *GPU) (err error) {
	if r.onGPU, err = g.self.Alloc(device.Byte, resultBytes); err != nil {
		return err
	}
	if r.onHost, err = g.pinOwn(resultBytes); err != nil {
		return err
	}
	return g.cu.MemsetD8Async(g.work.Address(r.onGPU), 0, resultBytes, g.compute).Err()
}

// Result returns n bytes of zeros for the next kernel to write. By the time that Wait next returns, arrived has been
// called with what it wrote.
func (w *Work) Result(n int, arrived func([]byte)) device.Buffer {
	r := &w.results
	if r.used+n > resultBytes {
		w.Must(w.finish())
	}
	lo := r.used
	r.used += (n + structAlign - 1) / structAlign * structAlign
	r.deliver = append(r.deliver, func() { arrived(r.onHost[lo : lo+n]) })
	return r.onGPU.Slice(lo, lo+n)
}

// finish waits for the compute stream, and hands over the results.
func (w *Work) finish() error {
	g, r := w.gpu, &w.results
	var result nvidia.Result
	if at, n := w.Address(r.onGPU), uint64(r.used); n > 0 {
		result = cmp.Or(g.cu.MemcpyDtoHAsync(&r.onHost[0], at, n, g.compute), g.cu.MemsetD8Async(at, 0, n, g.compute))
	}
	if err := cmp.Or(result.Err(), w.staging.drain()); err != nil {
		return err
	}
	for _, deliver := range r.deliver {
		deliver()
	}
	r.used, r.deliver = 0, nil
	return nil
}
