package sizing

// LibraryBytes allows for an MPI that took so much to start, and goes on to touch the memory that it shares with each
// rank of its machine. The figure is coarse, so that one run's least budget holds for the next.
func LibraryBytes(started int64, neighbours int) int64 {
	const growth, perNeighbour, unit = 4 * mebibyte, 4 * mebibyte, 32 * mebibyte
	return ((started+growth)/unit+1)*unit + int64(neighbours)*perNeighbour
}
