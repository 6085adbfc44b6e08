package vision

import (
	"context"
	"fmt"
	"io"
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
	prefix, head, specs := m.prefix(), m.Config.family().head()+".", m.Specs
	if !withHead {
		specs = specs[:slices.IndexFunc(specs, func(spec zero.Spec) bool { return strings.HasPrefix(spec.Name, head) })]
	}
	err := weights.InitFrom(m.stored, specs, weights.Naming{
		Stored:  func(param string) string { return prefix + param },
		Ignored: func(stored string) bool { return stored == prefix+head+"weight" || stored == prefix+head+"bias" },
		Counter: countsBatches,
	})
	if err != nil {
		return fmt.Errorf("%w; the weights must be those of a %s for images of %v", err, m.Config.Architecture, m.Config.Shape)
	}
	return nil
}

func countsBatches(param string) bool { return strings.HasSuffix(param, ".num_batches_tracked") }

// Layout describes the model.safetensors of the classifier in an engine: its state_dict, with the counts of batches
// in int64.
func Layout(engine *zero.Engine) weights.Layout {
	var params []string
	for _, param := range engine.Params() {
		params = append(params, param.Name())
	}
	return weights.Naming{Counter: countsBatches}.Layout(weightsName, params)
}

// Write is [weights.Layout.WriteMasters] of the classifier's layout.
func Write(ctx context.Context, w io.Writer, engine *zero.Engine) error {
	return Layout(engine).WriteMasters(ctx, w, engine)
}
