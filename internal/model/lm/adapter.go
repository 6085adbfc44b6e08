package lm

import (
	"errors"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/zero"
)

// adapterNaming gives the names that peft stores, which start with the two objects that it wraps a model in.
var adapterNaming = weights.Naming{Holds: isAdapter, Stored: func(param string) string { return "base_model.model." + param }}

// An Adapter is what peft's adapter_config.json says.
type Adapter struct {
	LoRA LoRA
	// Base is the name or the path of the model that it adapts, and Revision that model's version on the hub.
	// Either may be empty.
	Base, Revision string
}

// ParseAdapterConfig reads an adapter_config.json. The error names every value that is wrong, or that asks for more
// than plain or rank-stabilised LoRA.
func ParseAdapterConfig(data []byte) (*Adapter, error) {
	f, err := parseFields(data)
	if err != nil {
		return nil, err
	}
	f.require(f.has("peft_type"), "peft_type", "LORA")
	f.choice("peft_type", "", "LORA")
	if err := f.faults.Err(); err != nil {
		return nil, err
	}
	if f.given("task_type") {
		f.choice("task_type", "", "CAUSAL_LM")
	}
	f.choice("bias", "none", "none")
	f.unset("use_dora", "use_qalora", "use_bdlora", "lora_bias", "modules_to_save", "rank_pattern", "alpha_pattern", "exclude_modules",
		"layer_replication", "target_parameters", "trainable_token_indices", "alora_invocation_tokens", "arrow_config", "megatron_config")
	f.require(!f.given("layers_to_transform") || f.text("layers_to_transform") == "[]", "layers_to_transform", "unset, as it is not supported")
	// The other ways to start an adapter change the base's weights too.
	harmless := []string{"absent", "true", "false", `"gaussian"`, `"eva"`, `"orthogonal"`}
	f.require(slices.Contains(harmless, f.text("init_lora_weights")), "init_lora_weights", "one of "+strings.Join(harmless[1:], ", "))
	adapter := &Adapter{
		LoRA: LoRA{
			Rank: f.size("r", 8, MaxRank), Alpha: f.positive("lora_alpha", 8),
			pattern: readTargets(f), written: f.values["target_modules"], stabilized: f.flag("use_rslora", false),
		},
		Base: read(f, "base_model_name_or_path", "", "a string", nil), Revision: read(f, "revision", "", "a string", nil),
	}
	if err := f.faults.Err(); err != nil {
		return nil, err
	}
	return adapter, nil
}

// readTargets turns a list into a regular expression too, since peft lets some of a list match nothing.
func readTargets(f fields) string {
	const key, want = "target_modules", "a list of names in at most 64 KiB, or a regular expression of at most 1 KiB that Go can read"
	f.require(f.has(key), key, want)
	if strings.HasPrefix(f.text(key), "[") {
		return endingIn(read(f, key, nil, want, func(targets []string) bool { return len(targets) > 0 && len(f.text(key)) <= 64<<10 })...)
	}
	pattern := read(f, key, "", want, func(pattern string) bool {
		if pattern == "" || len(pattern) > 1<<10 { // A few bytes can compile to a thousand states.
			return false
		}
		_, err := whole(pattern)
		return err == nil
	})
	if pattern == "all-linear" {
		return ""
	}
	return pattern
}

// InitAdapterFrom makes the adapters, among the specs that [Net.Specs] gave, stream from a folder opened with the
// stem "adapter_model". It must stay open until the engine is made.
func (n *Net) InitAdapterFrom(specs []zero.Spec, folder *safetensors.Folder) error {
	if n.lora == nil {
		return errors.New("a model without LoRA has no adapters to load")
	}
	return weights.InitFrom(folder, specs, adapterNaming)
}

func (n *Net) adapterConfig(base, revision string) map[string]any {
	var targets any
	switch {
	case n.lora.pattern != "":
		targets = n.lora.written
	case len(n.lora.Targets) > 0:
		targets = n.lora.Targets
	default:
		targets = n.adaptedKinds()
	}
	config := map[string]any{
		"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": base, "inference_mode": true,
		"r": n.lora.Rank, "lora_alpha": n.lora.Alpha, "use_rslora": n.lora.stabilized, "lora_dropout": n.dropout,
		"target_modules": targets, "fan_in_fan_out": n.config.transposed, "bias": "none",
	}
	if revision != "" {
		config["revision"] = revision
	}
	return config
}
