package zero

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/engine/update"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
)

// A Stage says how much is sharded. Each stage shards what the one before does.
type Stage int

const (
	// Stage1 shards master weights and optimizer state. A rank sums its own gradients, and sends them at Step.
	Stage1 Stage = 1 + iota
	// Stage2 shards gradients: they are sent to their owners during each pass.
	Stage2
	// Stage3 shards weights: they are gathered when they are acquired.
	Stage3
)

// Config is an engine's settings. Ranks must agree on all of them but Memory.
type Config struct {
	// Rule updates the parameters whose Spec names no group.
	Rule optim.Rule
	// Groups holds the rule of each named parameter group.
	Groups map[string]optim.Rule
	// Schedule scales every rule's rate. Nil means constant.
	Schedule optim.Schedule
	// Clip limits the gradient of all groups together. The zero value means no clipping.
	Clip clip.Rule
	// LossScale is the factor that the caller puts on the loss, and Step takes off again. The zero value means 1.
	LossScale clip.LossScale
	// MaxSkips is the number of skipped steps in a row at which Step fails with [ErrDiverged].
	// Zero means 50; a negative number means never.
	MaxSkips int
	// KeepGradient has Step leave the gradient as it was, as torch.optim does: it can still be read, and later passes
	// add to it until ZeroGrad. A new loss scale then waits for ZeroGrad too.
	KeepGradient bool
	// Average is the decay, such as 0.999, of a moving average (EMA) of the dense weights, which is their last kind of optimizer
	// state. Zero means none. See [Engine.UseAverage].
	Average float64

	// Stage says how much is sharded. Zero means [Stage3].
	Stage Stage
	// Precision is the type of the weights that the model sees. Zero means float32.
	Precision device.DType
	// ChunkBytes bounds a chunk's size in float32; the engine picks the size, down to half of it, that wastes least.
	// The least budget is a few chunks. Zero picks a bound of at most 32 MiB from the parameters' sizes.
	// A chunk is never below 1 KiB for each rank, and the pool rounds each of its pages up to 4 KiB.
	ChunkBytes int64
	// Memory holds the engine's state, and decides its device. Nil means host memory, with no budget:
	// New then refuses a model that is larger than the machine's memory.
	Memory *offload.Pool
}

// settings is a Config that has been defaulted and checked, with its specs and what is made from them.
type settings struct {
	config  Config
	specs   []Spec
	stepper *update.Stepper
	layout  *engine.Layout
}

func settle(cfg Config, specs []Spec, rank, ranks int) (s settings, err error) {
	cfg.Stage = cmp.Or(cfg.Stage, Stage3)
	cfg.Precision = cmp.Or(cfg.Precision, device.Float32)
	cfg.MaxSkips = cmp.Or(cfg.MaxSkips, 50)
	if cfg.Schedule == nil {
		cfg.Schedule = optim.Constant()
	}
	rules := map[string]update.Rule{}
	s = settings{config: cfg, stepper: &update.Stepper{Rules: rules, Rates: map[string]float64{}, Clip: cfg.Clip, LossScale: cfg.LossScale, Average: cfg.Average}}

	var faults fault.Fields
	faults.That(cfg.Stage >= Stage1 && cfg.Stage <= Stage3, "Stage", cfg.Stage, "1, 2 or 3")
	faults.That(cfg.Precision.IsFloat(), "Precision", cfg.Precision, "float32, bfloat16 or float16")
	faults.That(cfg.ChunkBytes >= 0, "ChunkBytes", cfg.ChunkBytes, "0 or more")
	faults.That(cfg.Average >= 0 && cfg.Average < 1, "Average", cfg.Average, "at least 0 and below 1")
	faults.Nested("Clip", cfg.Clip.Validate())
	s.stepper.Scaler, err = clip.NewScaler(cfg.LossScale)
	faults.Nested("LossScale", err)
	if cfg.Rule != nil {
		rules[""], err = update.Compile(cfg.Rule)
		faults.Nested("Rule", err)
	}
	for _, group := range slices.Sorted(maps.Keys(cfg.Groups)) {
		err := errors.New("a group needs a name; the rule of the other parameters goes in Config.Rule")
		if group != "" {
			rules[group], err = update.Compile(cfg.Groups[group])
		}
		faults.Nested(fmt.Sprintf("Groups[%q]", group), err)
	}
	tensors := s.addSpecs(specs, &faults)
	if err := faults.Err(); err != nil {
		return s, fmt.Errorf("invalid settings: %w", err)
	}
	s.layout, err = engine.NewLayout(tensors, chunk.Sharding{Rank: rank, Ranks: ranks, Stage: int(cfg.Stage)}, cfg.ChunkBytes)
	return s, err
}

func (s *settings) device() device.Device {
	if s.config.Memory == nil {
		return device.CPU()
	}
	return s.config.Memory.Device()
}

// describe returns a line for each thing that ranks must agree on.
func (s *settings) describe() string {
	lines := []string{
		fmt.Sprint("Stage ", s.config.Stage),
		fmt.Sprint("Precision ", s.config.Precision),
		fmt.Sprint("ChunkBytes ", s.config.ChunkBytes),
		fmt.Sprint("Clip ", s.config.Clip),
		fmt.Sprintf("LossScale %+v", s.config.LossScale),
		fmt.Sprint("MaxSkips ", s.config.MaxSkips),
		fmt.Sprint("KeepGradient ", s.config.KeepGradient),
		fmt.Sprint("Average ", s.config.Average),
		fmt.Sprint(len(s.stepper.Rules), " rules"),
		fmt.Sprint(len(s.specs), " parameters"),
	}
	for _, group := range s.stepper.Groups() {
		lines = append(lines, fmt.Sprintf("rule %s for group %q", s.stepper.Rules[group].Description, group))
	}
	for _, p := range s.specs {
		lines = append(lines, fmt.Sprintf("parameter %q (shape %v, kind %d, %v kept as %v, group %q, frozen %v, storage %v, source %v)",
			p.Name, p.Shape, p.Kind, p.Precision, p.KeptAs(0), p.Group, p.Frozen, p.Storage.Len() > 0, p.Source.Data != nil))
	}
	given := slices.DeleteFunc(slices.Clone(s.specs), func(p Spec) bool { return p.Init != nil })
	return strings.Join(append(lines, describeStorage(given)), "\n")
}

// describeStorage sums up a sample of the trained weights that the caller keeps in host memory, for ranks to compare:
// each updates only its shard, so a change that they did not all make would give a patchwork of their weights.
func describeStorage(specs []Spec) string {
	const sample, stride = 64, 64 << 10
	var sum uint32
	for _, spec := range specs {
		if data, onHost := spec.Storage.HostBytes(); onHost && !spec.Frozen {
			for lo := 0; lo < len(data); lo += stride {
				sum = crc32.Update(sum, crc32.IEEETable, data[lo:min(lo+sample, len(data))])
			}
		}
	}
	return fmt.Sprintf("weights of checksum %08x", sum)
}
