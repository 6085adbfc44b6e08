package tokenizer

// A queue is a binary heap of merges, by rank and then by place. container/heap would allocate for each.
type queue []uint64

func (q *queue) push(rank, at int32) {
	*q = append(*q, uint64(rank)<<32|uint64(at))
	for h, i := *q, len(*q)-1; i > 0 && h[i] < h[(i-1)/2]; i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
}

func (q *queue) pop() (rank, at int32) {
	h, n := *q, len(*q)-1
	least := h[0]
	h[0], *q = h[n], h[:n]
	for i, child := 0, 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && h[child+1] < h[child] {
			child++
		}
		if h[i] <= h[child] {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	return int32(least >> 32), int32(uint32(least))
}
