package zero

import (
	"hash/crc32"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
)

// runs cuts a range of the chunk into those that are each one buffer of the plane. Only weights in the caller's
// Storage have more than one.
func (p *plane) runs(r chunk.Range) (runs []chunk.Range) {
	if p.lent == nil {
		return []chunk.Range{r}
	}
	for _, f := range p.lent {
		if run := f.Intersect(r); run.Len() > 0 {
			runs = append(runs, run)
		}
	}
	return runs
}

// storageAt returns the caller's memory for a range that lies in one of a chunk's fragments.
func storageAt(fragments []*fragment, r chunk.Range) device.Buffer {
	i, _ := slices.BinarySearchFunc(fragments, r.Lo, func(f *fragment, lo int) int { return f.Hi - 1 - lo })
	f := fragments[i]
	return f.tensor.Storage.Slice(f.offset(r.Lo), f.offset(r.Hi))
}

// storageChecksum sums up a sample of the trained weights that the caller keeps in host memory, for ranks to compare:
// each updates only its shard, so a change that they did not all make would give a patchwork of their weights.
func storageChecksum(specs []Spec) (sum uint32) {
	const sample, stride = 64, 64 << 10
	for _, spec := range specs {
		if data, onHost := spec.Storage.HostBytes(); onHost && !spec.Frozen {
			for lo := 0; lo < len(data); lo += stride {
				sum = crc32.Update(sum, crc32.IEEETable, data[lo:min(lo+sample, len(data))])
			}
		}
	}
	return sum
}
