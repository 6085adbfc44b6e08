package sizing

import (
	"cmp"
	"slices"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/zero"
)

// A chunking is one choice of zero.Config.ChunkBytes, and what comes of it on a rank.
type chunking struct {
	bytes, count int64
	zero.Footprint
}

// chunkings returns the choices, from the engine's own down to chunks so small or so many that a step would be mostly
// bookkeeping, or a lease mostly gathering.
func (j Job) chunkings() ([]chunking, error) {
	const fewestBytes, mostChunks, mostInLease = 16 << 10, 512, 6
	total := 4 * Elements(j.Specs...)
	var all []chunking
	for config := j.Config; ; {
		footprint, err := zero.Measure(j.Specs, config, j.Ranks)
		if err != nil {
			return nil, err
		}
		all = append(all, chunking{config.ChunkBytes, total/max(footprint.Chunk, 1) + 1, footprint})
		if config.ChunkBytes == 0 {
			config.ChunkBytes = footprint.Chunk
		}
		if config.ChunkBytes = config.ChunkBytes * 2 / 3; config.ChunkBytes < max(fewestBytes, total/mostChunks, 4*int64(j.Lease)/mostInLease) {
			return all, nil
		}
	}
}

// ChunkBytes returns the size of chunk for an engine that has a pool of so many bytes to itself: the largest that leaves
// two thirds of it for reading ahead, or else the one with the least budget.
func ChunkBytes(specs []zero.Spec, config zero.Config, ranks int, pool int64) (int64, error) {
	all, err := Job{Workload: Workload{Specs: specs}, Config: config, Ranks: ranks}.chunkings()
	if err != nil {
		return 0, err
	}
	if i := slices.IndexFunc(all, func(c chunking) bool { return 3*c.Least <= pool }); i >= 0 {
		return all[i].bytes, nil
	}
	return slices.MinFunc(all, func(a, b chunking) int { return cmp.Compare(a.Least, b.Least) }).bytes, nil
}

// Elements counts those of some parameters.
func Elements(specs ...zero.Spec) (n int64) {
	for _, spec := range specs {
		n += int64(safetensors.Elements(spec.Shape))
	}
	return n
}
