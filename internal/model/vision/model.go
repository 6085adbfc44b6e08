package vision

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/zero"
)

const weightsName = hub.Stem + safetensors.Suffix

// A Model is a classifier and the source of its weights, from which any number of engines can be made.
// Whoever has one must Close it once those are made.
type Model struct {
	Config Config
	Specs  []zero.Spec
	// Pretrained says that the weights, but perhaps for the head's, come from a file.
	Pretrained bool

	stored *safetensors.Folder // that the specs read, if any
}

// Close closes the model's file.
func (m *Model) Close() {
	if m.stored != nil {
		_ = m.stored.Close() // It was only read.
	}
}

// unusedBlocks are in the weights of TRADES' WideResNet and its many heirs, though no pass goes through them.
const unusedBlocks = "sub_block1."

// wrapped matches the first weight of every architecture, under the prefixes that DistributedDataParallel, Lightning
// and torch.compile give to all names.
var wrapped = regexp.MustCompile(`^((?:(?:module|model|_orig_mod)\.)*)conv1\.weight$`)

func (m *Model) prefix() string {
	for _, name := range m.stored.Names() {
		if match := wrapped.FindStringSubmatch(name); match != nil {
			return match[1]
		}
	}
	return ""
}

// storedClasses returns the number of outputs of the stored head, or 0 if there is none.
func (m *Model) storedClasses() int {
	if shape := m.stored.Shape(m.prefix() + m.Config.family().head() + ".weight"); len(shape) > 0 {
		return int(shape[0])
	}
	return 0
}

// load makes the specs take their values from the stored tensors: all of them, or all but the head's.
func (m *Model) load(withHead bool) error {
	prefix, head := m.prefix(), m.Config.family().head()+"."
	err := weights.InitFrom(m.stored, m.Specs, weights.Naming{
		Holds:  func(param string) bool { return withHead || !strings.HasPrefix(param, head) },
		Stored: func(param string) string { return prefix + param },
		Ignored: func(stored string) bool {
			return stored == prefix+head+"weight" || stored == prefix+head+"bias" || strings.HasPrefix(stored, prefix+unusedBlocks)
		},
		Counter: weights.CountsBatches,
	})
	if err != nil {
		return fmt.Errorf("%w; the weights must be those of a %s for images of %v", err, m.Config.Architecture, m.Config.Shape)
	}
	return nil
}

// Layout describes the model.safetensors of the classifier in an engine: its state_dict, with the counts of batches
// in int64.
func Layout(engine *zero.Engine) weights.Layout {
	var params []string
	for _, param := range engine.Params() {
		params = append(params, param.Name())
	}
	return weights.Naming{Counter: weights.CountsBatches}.Layout(weightsName, params)
}

// build fits a model to the request. locate finds the folder of its own weights, and is nil if it has none.
func (r Request) build(config Config, locate func(hub.Want) (string, error)) (_ *Model, err error) {
	if r.Size != 0 {
		config.Height, config.Width = r.Size, r.Size
	}
	if err := config.family().check(config); err != nil {
		return nil, fmt.Errorf("%w; choose another --size", err)
	}
	m := &Model{Config: config, Pretrained: r.Weights != "" || locate != nil}
	if m.Pretrained {
		if m.stored, err = r.openWeights(locate); err != nil {
			return nil, withWeightsRemedy(err)
		}
	}
	if err := r.fit(m); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// openWeights opens the request's file, or else the model's own.
func (r Request) openWeights(locate func(hub.Want) (string, error)) (*safetensors.Folder, error) {
	if r.Weights != "" {
		if info, err := os.Stat(r.Weights); err == nil && info.IsDir() {
			return nil, fmt.Errorf("%s is a folder, and a model's folder goes to --model", r.Weights)
		}
		return safetensors.OpenFile(r.Weights)
	}
	dir, err := locate(hub.Weights)
	if err != nil {
		return nil, err
	}
	return safetensors.OpenFolder(dir, hub.Stem)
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
