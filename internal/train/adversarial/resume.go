package adversarial

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/train"
)

func (j *job) identity() (train.Identity, error) {
	s, c, specs := &j.settings, j.model.Config, j.model.Specs
	const head = 2 // the last tensors, which may be new
	if specs = specs[:len(specs)-head]; !j.model.Pretrained {
		specs = nil
	}
	model, err := train.ModelFact(c.Architecture, fmt.Append(nil, c.Channels, c.Mean, c.Std, c.CropPct, c.Filter), specs)
	earlyStop := "off"
	if s.EarlyStop {
		earlyStop = fmt.Sprint("on, at --eps ", s.Eps) // Accuracies under two attacks cannot be compared.
	}
	return train.Identity{
		Fixed: []train.Fact{
			train.DataFact("--data", j.train), model,
			{Flag: "--size", Value: fmt.Sprintf("%dx%d", c.Height, c.Width)}, {Flag: "--classes", Value: c.Classes}, {Flag: "--early-stop", Value: earlyStop},
		},
		Free: []train.Fact{
			{Flag: "--augment", Value: strings.Join(slices.Sorted(slices.Values(s.Augment)), ",")},
			{Flag: "--method", Value: s.Method}, {Flag: "--eps", Value: s.Eps}, {Flag: "--alpha", Value: s.Alpha},
			{Flag: "--attack-steps", Value: s.AttackSteps}, {Flag: "--delta-init", Value: s.DeltaInit}, {Flag: "--attack-mode", Value: s.AttackMode},
		},
	}, err
}

// placeBytes is the size of the delta that a place of a step passes on to the next step.
func (j *job) placeBytes() int {
	if j.settings.DeltaInit != "previous" {
		return 0
	}
	return 4 * j.model.Config.Len()
}

// deltas returns those of the rank's slots, as little-endian float32. A pass is short only if all after it are empty.
func (t *trainer) deltas() []byte {
	size := 0
	for i := range t.passes {
		size += 4 * len(t.passes[i].perturbation.Delta())
	}
	own := make([]byte, 0, size)
	for i := range t.passes {
		own, _ = binary.Append(own, binary.LittleEndian, t.passes[i].perturbation.Delta()) // It takes any slice of floats.
	}
	return own
}

// inherit gives a slot its delta back.
func (t *trainer) inherit(slot int, delta []byte) {
	batch, size := t.settings.Batch, t.model.Config.Len()
	t.extend(slot/batch + 1)
	p := &t.passes[slot/batch].perturbation
	if p.Delta() == nil {
		p.StartWith(make([]float32, min(batch, t.train.Len())*size))
	}
	_, _ = binary.Decode(delta, binary.LittleEndian, p.Delta()[slot%batch*size:][:size]) // The sizes match.
}
