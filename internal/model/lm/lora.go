package lm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// MaxRank bounds the rank of an adapter.
const MaxRank = 1 << 14

// LoRA describes low-rank adapters. One adds Alpha/Rank · x·Aᵀ·Bᵀ to a linear layer's output, with A [Rank, in]
// starting as PyTorch starts a linear weight, and B [out, Rank] at zero.
type LoRA struct {
	Rank int
	// Alpha scales the adapters' output. Zero means Rank, which is a scale of 1.
	Alpha float64
	// Targets names linear layers of the blocks by their last parts, such as "q_proj" or "attn.c_proj".
	// None means all of them.
	Targets []string

	// What only an adapter's config sets:
	pattern    string          // a regular expression for whole names, in place of Targets
	written    json.RawMessage // the same as the config has it
	stabilized bool            // Alpha is divided by the square root of Rank
}

func (n *Net) useLoRA(lora LoRA, faults *fault.Fields) {
	faults.That(1 <= lora.Rank && lora.Rank <= MaxRank, "the LoRA rank", lora.Rank, fmt.Sprintf("from 1 to %d", MaxRank))
	faults.That(0 <= lora.Alpha && lora.Alpha <= 1e30, "the LoRA alpha", lora.Alpha, "from 0 to 1e30")
	lora.Alpha, lora.Targets = cmp.Or(lora.Alpha, float64(lora.Rank)), slices.Clone(lora.Targets)
	targets, err := whole(cmp.Or(lora.pattern, endingIn(lora.Targets...)))
	faults.Nested("the LoRA targets", err)
	n.lora, n.targets = &lora, targets
}

// endingIn returns a regular expression for the names whose last parts are one of the targets, or for all if there are none.
func endingIn(targets ...string) string {
	if len(targets) == 0 {
		return ".*"
	}
	quoted := make([]string, len(targets))
	for i, target := range targets {
		quoted[i] = regexp.QuoteMeta(target)
	}
	return `(.*\.)?(` + strings.Join(quoted, "|") + ")"
}

func whole(pattern string) (*regexp.Regexp, error) { return regexp.Compile("^(?:" + pattern + ")$") }

func (n *Net) checkTargets() error {
	if n.lora == nil {
		return nil
	}
	for _, target := range n.lora.Targets {
		if !slices.ContainsFunc(n.adapted, func(name string) bool { return strings.HasSuffix("."+name, "."+target) }) {
			return n.noSuchTarget(target)
		}
	}
	if len(n.adapted) == 0 {
		return n.noSuchTarget(n.lora.pattern)
	}
	return nil
}

func (n *Net) noSuchTarget(target string) error {
	all, err := New(n.config, Options{LoRA: &LoRA{Rank: 1}})
	if err != nil {
		return err
	}
	return fmt.Errorf("the LoRA target %.200q is no linear layer of the model's blocks; choose from %s", target, strings.Join(all.adaptedKinds(), ", "))
}

// adaptedKinds returns the last parts of the adapted layers' names, each once.
func (n *Net) adaptedKinds() []string {
	var kinds []string
	for _, name := range n.adapted {
		if kind := name[strings.LastIndex(name, ".")+1:]; !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

func (l *LoRA) scale() float32 {
	if l.stabilized {
		return float32(l.Alpha / math.Sqrt(float64(l.Rank)))
	}
	return float32(l.Alpha / float64(l.Rank))
}

// PlainAlpha returns the Alpha that would scale the output alike in an adapter that is not rank-stabilised.
func (l *LoRA) PlainAlpha() float64 { return cmp.Or(float64(l.scale()), 1) * float64(l.Rank) }

func isAdapter(param string) bool { return strings.Contains(param, ".lora_") }

// adapt adds an adapter to a linear layer. Their sum has the layer's type, as in peft.
func (n *Net) adapt(name string, in, out int, base nn.Layer) nn.Layer {
	plain := nn.LinearOptions{NoBias: true}
	add := func(y ...*ops.Tensor) *ops.Tensor {
		return then(y[0].Add(y[1]), func(sum *ops.Tensor) *ops.Tensor { return sum.Cast(y[0].DType()) })
	}
	return nn.Parallel(add, base, nn.Sequential(
		nn.Dropout(name+".lora_dropout", n.dropout),
		nn.Linear(name+".lora_A", in, n.lora.Rank, plain),
		nn.Func(func(x *ops.Tensor) *ops.Tensor { return x.Scale(n.lora.scale()) }), // where it is smallest
		nn.Linear(name+".lora_B", n.lora.Rank, out, plain),
	))
}
