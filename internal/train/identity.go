package train

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/zero"
)

// A Fact is a flag's value, or a description of what it names. Checkpoints hold it as [fmt.Sprint] writes it, so its
// wording must never change.
type Fact struct {
	Flag  string
	Value any
}

// An Identity is what a checkpoint remembers of the flags that it was made with.
type Identity struct {
	// Fixed cannot change on resuming: it would be another run. Causes go before their effects, since the first that
	// differs is named.
	Fixed []Fact
	// Free can, with a note.
	Free []Fact
}

// identity puts the facts that every trainer has before one's own.
func (s Settings) identity(own Identity) Identity {
	optimizer, lossScale := s.Optimizer, any(s.LossScale)
	if optimizer == "sgd" && s.Momentum == 0 { // which keeps no state
		optimizer += " with --momentum 0"
	}
	if s.Dynamic {
		lossScale = "dynamic"
	}
	return Identity{
		Fixed: slices.Concat([]Fact{{"--seed", s.Seed}, {"--in-order", s.InOrder}, {"--optimizer", strings.TrimSuffix(optimizer, "8bit")}}, own.Fixed),
		Free: slices.Concat([]Fact{
			{"--epochs", s.Epochs}, {"--ranks", s.Ranks}, {"--batch", s.Batch}, {"--accumulate", s.Accumulate},
			{"--lr", s.LR}, {"--lr-min", s.LRMin}, {"--schedule", s.Schedule}, {"--warmup", s.Warmup},
			{"--weight-decay", s.WeightDecay}, {"--momentum", s.Momentum}, {"--clip", s.Clip},
			{"--precision", s.Precision}, {"--loss-scale", lossScale}, {"--device", s.Device}, {"--optimizer", optimizer},
		}, own.Free),
	}
}

func byFlag(facts []Fact) map[string]string {
	values := map[string]string{}
	for _, fact := range facts {
		values[fact.Flag] = fmt.Sprint(fact.Value)
	}
	return values
}

// changes words each fact that differs from a checkpoint's.
func changes(facts []Fact, saved map[string]string) (changed []string) {
	for _, fact := range facts {
		if was, is := saved[fact.Flag], fmt.Sprint(fact.Value); was != is {
			changed = append(changed, fmt.Sprintf("%s was %.200q, and is now %.200q", fact.Flag, was, is))
		}
	}
	return changed
}

// DataFact describes a flag's data by its content.
func DataFact(flag string, data Dataset) Fact { return Fact{flag, describe(data)} }

func describe(data Dataset) string {
	return fmt.Sprintf("%d samples with the checksum %016x", data.Len(), data.Fingerprint())
}

// ModelFact describes a model by a checksum of its configuration, and of the start of each tensor that it reads from a file.
func ModelFact(kind string, config []byte, pretrained []zero.Spec) (Fact, error) {
	sum, err := checksum(config, pretrained)
	return Fact{"--model", fmt.Sprintf("%s with the checksum %08x", kind, sum)}, err
}

// checksum covers some bytes, and the start of each tensor.
func checksum(config []byte, specs []zero.Spec) (uint32, error) {
	sum := crc32.NewIEEE()
	_, _ = sum.Write(config) // A hash takes anything.
	for _, spec := range specs {
		values := make([]float32, min(sizing.Elements(spec), 64))
		if spec.Init != nil {
			if err := spec.Init(values, 0); err != nil {
				return 0, fmt.Errorf("initialising %q: %w", spec.Name, err)
			}
		}
		_ = binary.Write(sum, binary.LittleEndian, values)
	}
	return sum.Sum32(), nil
}
