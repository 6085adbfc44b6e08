package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// parse parses arguments, along with the flags that they leave to an earlier run, and returns those too. Kong's parsers
// are for one use, so it takes a source of them.
func parse(newParser func() *kong.Kong, args []string, launched bool) (_ *kong.Context, remembered train.Flags, _ error) {
	traced, err := kong.Trace(newParser(), args)
	if err != nil || traced.Error != nil || traced.Selected() == nil {
		parsed, err := newParser().Parse(args)
		return parsed, nil, err
	}
	line := readCommandLine(traced)
	var unknown error // why there are none to remember
	switch {
	case line.command.Name == "evaluate":
		remembered = line.ofEvaluatedRun()
	case line.given["--out"] != nil && line.isSet(traced, "--resume"):
		asItWas := len(withoutForgotten(maps.Clone(line.given))) == 0
		remembered, unknown = train.SavedFlags(line.given.Last("--out"), line.command.Name, asItWas)
		if remembered = line.lacking(withoutForgotten(remembered)); launched {
			delete(remembered, "--ranks")
		}
	}
	parsed, err := newParser().Parse(line.with(remembered))
	if err == nil {
		return parsed, remembered, nil
	}
	if unknown != nil && line.lacksRequired() {
		return nil, nil, fmt.Errorf("%w, which --resume cannot remember: %w", err, unknown)
	}
	// A flag that was given may leave a remembered one with no use, as --method none does --alpha.
	before := len(remembered)
	maps.DeleteFunc(remembered, func(name string, _ []string) bool { return strings.Contains(err.Error(), "for "+name+" to apply") })
	if len(remembered) < before {
		parsed, err = newParser().Parse(line.with(remembered))
	}
	return parsed, remembered, err
}

// forgotten are the flags that belong to one start of a run, or to its machine. A checkpoint remembers all others.
var forgotten = []string{"--out", "--overwrite", "--resume", "--memory", "--device-memory", "--offload-dir", "--trace", "--timeout", "--mpi-library"}

func withoutForgotten(flags train.Flags) train.Flags {
	maps.DeleteFunc(flags, func(name string, _ []string) bool { return slices.Contains(forgotten, name) })
	return flags
}

// flagsToRemember makes paths absolute, so that the run can be resumed from any working directory.
func flagsToRemember(parsed *kong.Context) train.Flags {
	line := readCommandLine(parsed)
	for name, values := range line.given {
		last := values[len(values)-1]
		if line.flag(name).Target.Type() != reflect.TypeFor[path]() || name == "--model" && vision.IsArchitecture(last) {
			continue
		}
		if whole, err := filepath.Abs(last); err == nil && exists(whole) { // Otherwise it is a name on the hub.
			last = whole
		}
		line.given[name] = []string{last}
	}
	return withoutForgotten(line.given)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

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
	if l.given["--norm"] != nil && slices.Contains(flags["--norm"], "l2") != (l.given.Last("--norm") == "l2") {
		delete(flags, "--eps")
	}
	if slices.Contains(flags["--norm"], "linf") { // which goes without saying
		delete(flags, "--norm")
	}
	flags = l.lacking(flags)
	takesData := flags["--data"] != nil && l.given["--prompt"] == nil
	maps.DeleteFunc(flags, func(name string, _ []string) bool {
		group := cmp.Or(l.flag(name).Group, new(kong.Group)).Key
		reads := name == "--data" || name == "--size" || group == "Text" && name != "--batch" && name != "--precision"
		return name != "--eps" && name != "--norm" && (!reads || !takesData)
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

// A commandLine is arguments that name a command, and the flags among them as they were written.
type commandLine struct {
	args    []string
	command *kong.Node
	given   train.Flags
}

// readCommandLine takes arguments that kong has traced without error.
func readCommandLine(traced *kong.Context) commandLine {
	line := commandLine{traced.Args, traced.Selected(), train.Flags{}}
	for i := 0; i < len(line.args); i++ {
		name, value, joined := strings.Cut(line.args[i], "=")
		switch flag := line.flag(name); {
		case flag == nil:
			continue
		case !joined && flag.IsBool():
			value = "true"
		case !joined && i+1 < len(line.args):
			i++
			value = line.args[i]
		}
		line.given[name] = append(line.given[name], value)
	}
	return line
}

// flag takes a name with its dashes, and returns nil if the command has no such flag.
func (l commandLine) flag(name string) *kong.Flag {
	for _, flag := range l.command.Flags {
		if "--"+flag.Name == name {
			return flag
		}
	}
	return nil
}

// lacking returns those of some flags that the command has, and that were not given.
func (l commandLine) lacking(flags train.Flags) train.Flags {
	flags = maps.Clone(flags)
	maps.DeleteFunc(flags, func(name string, _ []string) bool { return l.flag(name) == nil || l.given[name] != nil })
	return flags
}

// with returns the arguments with more flags.
func (l commandLine) with(more train.Flags) []string {
	return slices.Insert(slices.Clone(l.args), slices.Index(l.args, l.command.Name)+1, more.Args()...)
}

func (l commandLine) isSet(traced *kong.Context, name string) bool {
	return l.given[name] != nil && traced.FlagValue(l.flag(name)) == true
}

func (l commandLine) lacksRequired() bool {
	return slices.ContainsFunc(l.command.Flags, func(flag *kong.Flag) bool { return flag.Required && l.given["--"+flag.Name] == nil })
}
