package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/zeroshard/zeroshard/internal/train"
)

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
