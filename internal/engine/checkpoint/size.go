package checkpoint

import "github.com/zeroshard/zeroshard/chunk"

// Size returns a close upper bound on the bytes that a checkpoint takes on disk, without the caller's state. The params
// must name the State that they will have.
//
// Each piece adds some framing, and the ranks cut the pieces as their shards lie. The bound allows each plane a cut
// every 64 KiB, and one for each rank that may have a share of it.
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
		sharers := min(ranks, p.Len()/chunk.Align)
		if p.Kind == "sparse" { // It is cut between any rows.
			sharers = min(ranks, p.Len())
		}
		for i := range p.planes() {
			name, t := p.plane(i)
			pieces := int64(1 + sharers + p.Len()*t.Size()>>16)
			size += pieces*int64(perPiece+len(p.Name)+len(name)) + escaped*int64(len(name))
		}
	}
	return size
}
