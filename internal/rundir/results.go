package rundir

import "github.com/zeroshard/zeroshard/internal/safetensors"

// The results of any run.
const (
	Config  = "config.json"
	Metrics = "metrics.jsonl"
	Report  = "report.png"
	Summary = "summary.json"
	Weights = "model.safetensors"
)

// The further results of a run on a language model. An adapter's files stand in for Config and Weights.
// Write the weights last: from then on, an earlier run's files are not brought back.
const (
	AdapterConfig    = "adapter_config.json"
	AdapterWeights   = "adapter_model.safetensors"
	ChatTemplate     = "chat_template.jinja"
	GenerationConfig = "generation_config.json"
	SpecialTokens    = "special_tokens_map.json"
	Tokenizer        = "tokenizer.json"
	TokenizerConfig  = "tokenizer_config.json"
)

// results is in the order of leaving a folder, so that a summary never marks one that lacks the rest. No run writes
// an index, but one that stayed would lead a loader to an earlier model's files.
var results = []string{
	Summary, Report, Weights, AdapterWeights, "model" + safetensors.IndexSuffix, "adapter_model" + safetensors.IndexSuffix,
	Config, AdapterConfig, GenerationConfig, Tokenizer, TokenizerConfig, SpecialTokens, ChatTemplate, Metrics,
}
