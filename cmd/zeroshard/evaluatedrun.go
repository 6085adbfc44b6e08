package main

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// ofEvaluatedRun returns the flags that evaluate takes from the run that made its model: the attack's bound, and unless
// it has other work, the run's held-out data or else its training data, read in the same way.
func (l commandLine) ofEvaluatedRun() train.Flags {
	if l.given["--model"] == nil || vision.IsArchitecture(l.given.Last("--model")) {
		return nil
	}
	flags := flagsOfRun(l.given.Last("--model"))
	if held := flags["--eval-data"]; held != nil {
		flags["--data"] = held
	}
	flags = l.lacking(flags)
	takesData := flags["--data"] != nil && l.given["--prompt"] == nil
	maps.DeleteFunc(flags, func(name string, _ []string) bool {
		group := cmp.Or(l.flag(name).Group, new(kong.Group)).Key
		reads := name == "--data" || name == "--size" || group == "Text" && name != "--batch" && name != "--precision"
		return name != "--eps" && (!reads || !takesData)
	})
	return flags
}

// flagsOfRun returns a finished run's settings as flags, or a stopped one's flags. Any other folder has none.
func flagsOfRun(dir string) train.Flags {
	var summary struct {
		train.Summary
		Settings map[string]json.RawMessage `json:"settings"`
	}
	if text, err := os.ReadFile(filepath.Join(dir, rundir.Summary)); err != nil || json.Unmarshal(text, &summary) != nil {
		flags, _ := train.SavedFlags(dir, "", true)
		return flags
	}
	flags := train.Flags{}
	for key, raw := range summary.Settings {
		name, value := "--"+strings.ReplaceAll(key, "_", "-"), string(raw)
		if value == "null" || value == `""` || value == "0" && name != "--eps" { // It was not given.
			continue
		}
		_ = json.Unmarshal(raw, &value) // which leaves alone all but a string
		if whole := filepath.Join(summary.WorkingDir, value); strings.HasSuffix(name, "-data") && !filepath.IsAbs(value) && exists(whole) {
			value = whole
		}
		flags[name] = []string{value}
	}
	return flags
}
