package main

import (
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
)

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

func (l commandLine) isSet(traced *kong.Context, name string) bool {
	return l.given[name] != nil && traced.FlagValue(l.flag(name)) == true
}

func (l commandLine) lacksRequired() bool {
	return slices.ContainsFunc(l.command.Flags, func(flag *kong.Flag) bool { return flag.Required && l.given["--"+flag.Name] == nil })
}
