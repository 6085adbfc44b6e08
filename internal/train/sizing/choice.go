package sizing

// A Choice is the part of the sizes that all of a job's ranks must have in common.
type Choice struct {
	ChunkBytes int64 // 0 for the engine's own, which are the largest
	Thrift     int
}

// Leanest returns a choice that has room wherever any of some had.
func Leanest(choices []Choice) (leanest Choice) {
	for _, c := range choices {
		if leanest.ChunkBytes == 0 || c.ChunkBytes > 0 && c.ChunkBytes < leanest.ChunkBytes {
			leanest.ChunkBytes = c.ChunkBytes
		}
		leanest.Thrift = max(leanest.Thrift, c.Thrift)
	}
	return leanest
}
