// Package inspect describes checkpoints, and exports their weights or a finished run's: as they are, or as a whole
// language model in a folder or a GGUF file. It makes no engine.
package inspect

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// A Checkpoint is an open one, and the folder that it was found in. The caller must Close it.
type Checkpoint struct {
	*checkpoint.Checkpoint
	Dir string
}

// provenance tells the user of an export that it is not of a finished run's results.
func (c *Checkpoint) provenance() string {
	return fmt.Sprintf("The weights are those of %s, saved after %s.", c.Dir, english.Plural(c.Steps, "step", ""))
}

// Open opens the checkpoint in a folder, or that of the run whose folder it is.
func Open(dir string) (*Checkpoint, error) {
	switch info, err := os.Stat(dir); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no folder %s", dir)
	case err != nil:
		return nil, err
	case !info.IsDir():
		return nil, fmt.Errorf("%s is a file; name the folder of a checkpoint or of a run", dir)
	}
	if rundir.HasCheckpoint(dir) {
		dir = rundir.CheckpointIn(dir).Path
	}
	c, err := checkpoint.Folder{Path: dir}.Open()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no checkpoint in %s: neither it nor a folder %q in it has a manifest.json", dir, rundir.Checkpoint)
	}
	if err != nil {
		return nil, err
	}
	return &Checkpoint{c, dir}, nil
}

// A Run is what a trainer records of itself in a checkpoint's shared state.
type Run struct {
	Trainer string            `json:"trainer"`
	Version int               `json:"version"`
	Step    int               `json:"step"`
	Weights weights.Layout    `json:"weights"`
	Fixed   map[string]string `json:"fixed"`
}

// Run returns nil if neither of the trainers, nor the Python package, wrote the checkpoint.
func (c *Checkpoint) Run() (*Run, error) {
	if c.Files[0].SharedBytes > train.MaxStateBytes { // Another program's may be too large to read.
		return nil, nil
	}
	shared, err := c.Shared()
	if err != nil {
		return nil, err
	}
	var run Run
	err = json.NewDecoder(bytes.NewReader(shared)).Decode(&run) // which fills in what it can, and leaves what follows
	switch {
	case run.Trainer != "finetune" && run.Trainer != "adversarial" && run.Trainer != "pytorch":
		return nil, nil
	case run.Version > train.StateVersion:
		return nil, fmt.Errorf("the checkpoint in %s has a record of the run in version %d, which takes a newer zeroshard than this one", c.Dir, run.Version)
	case err != nil || len(run.Weights.Tensors) == 0:
		return nil, fmt.Errorf("the checkpoint in %s says that %s saved it, but has no sound record of the run", c.Dir, run.Trainer)
	}
	return &run, nil
}

// A Count is of some tensors and their elements.
type Count struct{ Tensors, Values int64 }

func (c Count) with(p checkpoint.Param) Count { return Count{c.Tensors + 1, c.Values + int64(p.Len())} }

// A Class is the parameters that are alike in how they are stored.
type Class struct {
	Kind  string // as KindOf gives it
	DType device.DType
	Count
}

// KindOf returns "dense", "sparse", either after "frozen ", or "buffer".
func KindOf(p checkpoint.Param) string {
	if p.Frozen && p.Kind != buffer {
		return "frozen " + p.Kind
	}
	return p.Kind
}

const buffer = "buffer"

// Classes counts the parameters by kind and type, the most values first.
func (c *Checkpoint) Classes() (classes []Class) {
	for _, p := range c.Params {
		kind := KindOf(p)
		i := slices.IndexFunc(classes, func(class Class) bool { return class.Kind == kind && class.DType == p.DType })
		if i < 0 {
			i, classes = len(classes), append(classes, Class{Kind: kind, DType: p.DType})
		}
		classes[i].Count = classes[i].with(p)
	}
	slices.SortStableFunc(classes, func(a, b Class) int { return cmp.Compare(b.Values, a.Values) })
	return classes
}

// A State is one kind of optimizer state, such as exp_avg.
type State struct {
	Name string
	Count
}

// States counts the optimizer's state, in order of name.
func (c *Checkpoint) States() (states []State) {
	counts := map[string]Count{}
	for _, p := range c.Params {
		for _, name := range p.State {
			counts[name] = counts[name].with(p)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		states = append(states, State{name, counts[name]})
	}
	return states
}
