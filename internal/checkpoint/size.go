package checkpoint

// Size returns a close upper bound on the bytes that a checkpoint takes on disk, without the caller's state. The params
// must name the State that they will have.
//
// Each piece adds some framing, and the ranks cut the pieces as their shards lie. The bound allows each plane a cut
// every 64 KiB and one for each rank, but not more than one every 1 KiB.
func Size(params []Param, ranks int) int64 {
	const (
		perFile  = 8 << 10 // head, tail, its entry in the manifest, and the last block's slack
		perParam = 512     // in the manifest, but for names
		perPiece = 512     // but for names
		escaped  = 6       // the most bytes of JSON for one of a name
	)
	size := int64(ranks+1) * perFile
	for _, p := range params {
		size += p.valueBytes() + perParam + escaped*int64(len(p.Name))
		for i := range p.planes() {
			name, t := p.plane(i)
			bytes := int64(p.Len()) * int64(t.Size())
			pieces := 2 + min(bytes>>16+int64(ranks), bytes>>10)
			size += pieces*int64(perPiece+len(p.Name)+len(name)) + escaped*int64(len(name))
		}
	}
	return size
}
