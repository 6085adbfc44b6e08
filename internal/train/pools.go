package train

import (
	"errors"

	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/offload"
)

// pools are a process's: one for each GPU that it uses, or one on the CPU. Its ranks take them in turn.
type pools []*offload.Pool

// newPools shares the host's memory out by the ranks that each pool has.
func (r Resources) newPools(job sizing.Job, sizes sizing.Sizes, observe func(offload.Event)) (all pools, err error) {
	n := max(job.GPUs, 1)
	for i := range n {
		ranks := ceilDiv(job.Local-i, n)
		budget := offload.Budget{Device: sizes.Pool.Device, Host: sizes.Pool.Host / int64(job.Local) * int64(ranks), Dir: r.OffloadDir, Observe: observe}
		if job.GPUs > 0 {
			budget.On = r.gpus.open[i].Device()
		}
		pool, err := offload.NewPool(budget)
		if err != nil {
			return nil, errors.Join(err, all.close())
		}
		all = append(all, pool)
	}
	return all, nil
}

func (p pools) of(rank int) *offload.Pool { return p[rank%len(p)] }

// stats adds up the host's and the disk's. The device's are those of the GPU that has been fullest.
func (p pools) stats() (all offload.Stats) {
	add := func(a, b offload.TierStats) offload.TierStats {
		return offload.TierStats{Held: a.Held + b.Held, Peak: a.Peak + b.Peak, In: a.In + b.In, Out: a.Out + b.Out}
	}
	for _, pool := range p {
		s := pool.Stats()
		if all.Host, all.Disk = add(all.Host, s.Host), add(all.Disk, s.Disk); s.Device.Peak > all.Device.Peak {
			all.Device = s.Device
		}
	}
	return all
}

func (p pools) close() (err error) {
	for _, pool := range p {
		err = errors.Join(err, pool.Close())
	}
	return err
}
