package checkpoint

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
)

// MaxExtra is the most bytes of the caller's shared state, and of each rank's own.
const MaxExtra = 1 << 30

// The format's other limits, all far above real use.
const (
	maxManifestBytes = 64 << 20
	maxEntries       = 1 << 17 // parameters, ranks or groups
	maxListed        = 32      // dimensions or state planes of one parameter
	maxNameBytes     = 4096
	maxElements      = 1 << 44 // of one plane
	maxCount         = 1 << 53 // any other number: JSON's readers hold it exactly
	maxPieces        = 1 << 21 // in one file
	maxPieceBytes    = 1 << 20 // of values
	maxFraming       = 1 << 15 // what an extent holds besides its values
)

// check is passed by every manifest that is written or read, so that what can be saved can be loaded.
func (m Manifest) check() error {
	if err := checkParams(m.Params); err != nil {
		return err
	}
	switch s := m.LossScale; {
	case !areCounts(m.Save, m.Steps, m.Skips) || m.Save == 0:
		return fmt.Errorf("save %d, steps %d or skips %d is out of range", m.Save, m.Steps, m.Skips)
	case s != nil && (s.Scale <= 0 || !areCounts(s.GoodSteps, s.Overflows)):
		return fmt.Errorf("the loss scale %+v is out of range", *s)
	case len(m.Files) == 0 || len(m.Files) > maxEntries:
		return fmt.Errorf("there are %d ranks, not 1 to %d", len(m.Files), maxEntries)
	case len(m.Rates) > maxEntries:
		return fmt.Errorf("there are more than %d groups", maxEntries)
	}
	if len(m.Omitted) > 0 { // They have names and shapes as the others do.
		all := slices.Clone(m.Params)
		for _, r := range m.Omitted {
			all = append(all, Param{Name: r.Name, Shape: r.Shape, Kind: "dense", DType: device.Float32})
		}
		if err := checkParams(all); err != nil {
			return err
		}
	}
	for group := range m.Rates {
		if err := checkName(group); err != nil {
			return err
		}
	}
	var onDisk, stored, needed int64
	for rank, f := range m.Files {
		if onDisk += f.Size; !f.isSound() || onDisk > maxCount {
			return fmt.Errorf("the sizes of rank %d's file are impossible: %+v", rank, f)
		}
		stored += f.ValueBytes
	}
	for _, p := range m.Params {
		needed = min(needed+p.valueBytes(), maxCount+1)
	}
	if stored != needed {
		return fmt.Errorf("the files hold %d bytes of values, and the parameters have %d", stored, needed)
	}
	return nil
}

func (f File) isSound() bool {
	pieces := int64(f.Pieces)
	return areCounts(f.Size, pieces, f.TailAt, f.IndexAt, f.ValueBytes, int64(f.SharedBytes), int64(f.OwnBytes)) &&
		pieces <= maxPieces && max(f.SharedBytes, f.OwnBytes) <= MaxExtra &&
		f.ValueBytes+int64(f.SharedBytes)+int64(f.OwnBytes) <= f.TailAt &&
		f.TailAt <= f.IndexAt && f.IndexAt+pieces*rowBytes <= f.Size &&
		f.Size-f.TailAt <= maxFraming+2*pieces*rowBytes
}

func checkParams(params []Param) error {
	if len(params) > maxEntries {
		return fmt.Errorf("there are more than %d parameters", maxEntries)
	}
	seen := make(map[string]bool, len(params))
	for _, p := range params {
		if seen[p.Name] {
			return fmt.Errorf("two parameters are named %.80q", p.Name)
		}
		seen[p.Name] = true
		if err := p.check(); err != nil {
			return fmt.Errorf("parameter %.80q: %w", p.Name, err)
		}
	}
	return nil
}

func (p Param) check() error {
	switch {
	case p.Kind != "dense" && p.Kind != "sparse" && p.Kind != "buffer":
		return fmt.Errorf("its kind %.20q is unknown", p.Kind)
	case !p.DType.IsFloat() && p.DType != device.NF4:
		return fmt.Errorf("its type %v is not a floating one", p.DType)
	case !areCounts(p.Updates):
		return errors.New("its count of updates is out of range")
	case max(len(p.Shape), len(p.State)) > maxListed:
		return fmt.Errorf("it has more than %d dimensions or kinds of state", maxListed)
	}
	room := maxElements
	for _, d := range p.Shape {
		if d < 0 || d > room {
			return fmt.Errorf("its shape %v is negative, or has more than 2^44 elements", p.Shape)
		}
		room /= max(d, 1)
	}
	for i, name := range p.State {
		if err := checkName(name); err != nil {
			return err
		}
		if name == weightsPlane || slices.Contains(p.State[:i], name) {
			return fmt.Errorf("two of its planes are named %.80q", name)
		}
	}
	return checkName(p.Name)
}

// checkName refuses what JSON and Arrow would not give back unchanged.
func checkName(name string) error {
	if len(name) > maxNameBytes || !utf8.ValidString(name) {
		return fmt.Errorf("the name %.80q is not UTF-8 of at most %d bytes", name, maxNameBytes)
	}
	return nil
}

// checkSpan refuses a span that is not within a plane.
func checkSpan(params []Param, s Span) error {
	if s.Param < 0 || s.Param >= len(params) || s.Plane < 0 || s.Plane >= params[s.Param].planes() ||
		s.Lo < 0 || s.Hi < s.Lo || s.Hi > params[s.Param].Len() {
		return fmt.Errorf("the span %+v is outside the parameters", s)
	}
	return nil
}

func areCounts[T int | int64](numbers ...T) bool {
	return slices.Min(numbers) >= 0 && slices.Max(numbers) <= maxCount
}

// ReferenceBytes is room for a [Reference] with names of any usual length.
const ReferenceBytes = 1 << 10

// Size returns a close upper bound on the bytes that a checkpoint takes on disk, without the caller's state. The params
// must name the State that they will have. Each of those that it omits takes [ReferenceBytes].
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
			pieces := int64(1 + sharers + t.Bytes(p.Len())>>16)
			size += pieces*int64(perPiece+len(p.Name)+len(name)) + escaped*int64(len(name))
		}
	}
	return size
}
