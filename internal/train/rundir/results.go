package rundir

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/hub"
)

// The results of any run.
const (
	Config  = "config.json"
	Metrics = "metrics.jsonl"
	Report  = "report.png"
	Summary = "summary.json"
	Weights = "model.safetensors"
)

// The results of a run that can be continued.
const (
	// Checkpoint is a folder.
	Checkpoint = "checkpoint"
	// DamagedMetrics is a copy of Metrics from when it was found to lack steps.
	DamagedMetrics = Metrics + ".damaged"
)

// The further results of a run on a language model, beside [hub.Companions]. An adapter's files stand in for Config and Weights.
// Write the weights last: from then on, an earlier run's files are not brought back.
const (
	AdapterConfig  = "adapter_config.json"
	AdapterWeights = "adapter_model.safetensors"
	Readme         = "README.md" // a [Card], or the user's own
)

// results is in the order of leaving a folder, so that a summary never marks one that lacks the rest. No run writes
// an index, but one that stayed would lead a loader to an earlier model's files.
var results = slices.Concat(outcome, []string{Checkpoint}, preliminaries)

var (
	// outcome is what only a run that has trained writes.
	outcome = []string{Summary, Report, Weights, AdapterWeights, "model" + safetensors.IndexSuffix, "adapter_model" + safetensors.IndexSuffix}

	preliminaries = slices.Concat([]string{Config, AdapterConfig}, hub.Companions, []string{DamagedMetrics, Metrics})
)

// CheckpointIn returns where a run's folder keeps its checkpoint.
func CheckpointIn(dir string) checkpoint.Folder {
	return checkpoint.Folder{Path: filepath.Join(dir, Checkpoint)}
}

// HasCheckpoint reports whether a run's folder holds a checkpoint, and not just the start of a first save.
func HasCheckpoint(dir string) bool {
	folder := CheckpointIn(dir).Path
	info, err := os.Stat(folder)
	return err == nil && info.IsDir() && Has(folder, checkpoint.ManifestName)
}

// Has reports whether a folder has any of some files.
func Has(dir string, names ...string) bool { return len(among(names, dir)) > 0 }

func hasWeights(dir string) bool { return Has(dir, Weights, AdapterWeights) }

// resultsIn takes a README.md for a result only if it is a card as it was written.
func resultsIn(dir string) []string {
	found := among(results, dir)
	if len(found) > 0 && IsCard(filepath.Join(dir, Readme)) {
		return append(found, Readme)
	}
	return found
}

// among returns those of some names that a folder has.
func among(names []string, dir string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return missing(filepath.Join(dir, name)) })
}
