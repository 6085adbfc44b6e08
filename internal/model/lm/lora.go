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

func (b *builder) useLoRA(lora LoRA, faults *fault.Fields) {
	faults.That(1 <= lora.Rank && lora.Rank <= MaxRank, "the LoRA rank", lora.Rank, fmt.Sprintf("from 1 to %d", MaxRank))
	faults.That(0 <= lora.Alpha && lora.Alpha <= 1e30, "the LoRA alpha", lora.Alpha, "from 0 to 1e30")
	lora.Alpha, lora.Targets = cmp.Or(lora.Alpha, float64(lora.Rank)), slices.Clone(lora.Targets)
	targets, err := whole(cmp.Or(lora.pattern, endingIn(lora.Targets...)))
	faults.Nested("the LoRA targets", err)
	b.lora, b.targets = &lora, targets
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

func (b *builder) checkTargets() error {
	if b.lora == nil {
		return nil
	}
	for _, target := range b.lora.Targets {
		if !slices.ContainsFunc(b.adapted, func(name string) bool { return strings.HasSuffix("."+name, "."+target) }) {
			return b.noSuchTarget(target)
		}
	}
	if len(b.adapted) == 0 {
		return b.noSuchTarget(b.lora.pattern)
	}
	return nil
}

func (b *builder) noSuchTarget(target string) error {
	all, err := New(b.config, Options{LoRA: &LoRA{Rank: 1}})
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
func (b *builder) adapt(name string, in, out int, base layer) layer {
	rank, scale := b.lora.Rank, b.lora.scale()
	b.adapted = append(b.adapted, name)
	down := b.add(param{name: name + ".lora_A.weight", shape: []int{rank, in}, bound: float32(1 / math.Sqrt(float64(in)))})
	up := b.weight(name+".lora_B.weight", out, rank)
	drop := dropout(name + ".lora_dropout")
	return func(r *run, x *ops.Tensor) *ops.Tensor {
		y := base(r, view(x))
		low := then(drop(r, x), func(x *ops.Tensor) *ops.Tensor { return x.Linear(r.weight(down), nil) })
		low = then(low, func(x *ops.Tensor) *ops.Tensor { return x.Scale(scale) }) // where it is smallest
		change := then(low, func(x *ops.Tensor) *ops.Tensor { return x.Linear(r.weight(up), nil) })
		return then(sum(y, change), func(x *ops.Tensor) *ops.Tensor { return x.Cast(y.DType()) })
	}
}
