package vision

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
)

// build fits a model to the request. own opens the weights that come with it, and is nil if none do.
func (r Request) build(config Config, own func() (*safetensors.Folder, error)) (_ *Model, err error) {
	if r.Size != 0 {
		config.Height, config.Width = r.Size, r.Size
	}
	if err := config.family().check(config); err != nil {
		return nil, fmt.Errorf("%w; choose another --size", err)
	}
	m := &Model{Config: config, Pretrained: r.Weights != "" || own != nil}
	switch {
	case r.Weights != "":
		m.stored, err = openWeights(r.Weights)
	case own != nil:
		m.stored, err = own()
	}
	if err != nil {
		return nil, explainedWeights(err)
	}
	if err := r.fit(m); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// fit settles a model's classes, and gives it its specs.
func (r Request) fit(m *Model) error {
	c := &m.Config
	stored, storedNames := c.Classes, c.Names // what the stored head is for
	if r.Weights != "" {
		if stored = m.storedClasses(); stored != c.Classes {
			storedNames = nil
		}
	}
	c.Classes, c.Names = cmp.Or(r.Classes, stored, c.Classes), r.Names
	keepsHead := c.Classes == stored
	if keepsHead && c.Names == nil {
		c.Names = storedNames
	}
	if err := c.validate(); err != nil {
		return fmt.Errorf("%w; check --data and --classes", err)
	}
	if m.Specs = c.Layer(recomputeNothing).Specs(r.Seed); !m.Pretrained {
		return nil
	}
	if err := m.load(keepsHead); err != nil {
		return err
	}
	switch source := cmp.Or(r.Weights, r.Model); {
	case !keepsHead:
		r.notef("%s has %d classes, so it gets a new head for %d.", source, stored, c.Classes)
	case storedNames != nil && !slices.Equal(storedNames, c.Names):
		r.notef("Warning: the %d classes of %s have other names than the data's, or another order. Its head is kept, and must learn the data's.", stored, source)
	}
	return nil
}
