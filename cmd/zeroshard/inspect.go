package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/inspect"
)

type inspectCommand struct {
	Dir        path `arg:"" help:"A checkpoint's folder, or a run's that has one."`
	Parameters bool `help:"List the parameters too."`
}

func (c *inspectCommand) Run(ctx context.Context, p *progress) error {
	saved, err := inspect.Open(string(c.Dir))
	if err != nil {
		return err
	}
	defer saved.Close()
	run, err := saved.Run()
	describe(p.out, saved, run) // What the manifest says is worth having even if a file is damaged.
	if c.Parameters {
		listParameters(p.out, saved)
	}
	if err == nil {
		err = saved.Verify(ctx, func(done, total int64) { p.Reading(saved.Dir, done, total) })
	}
	if err == nil {
		fmt.Fprintln(p.out, "\nEvery byte is as it was saved.")
	}
	return err
}

func describe(w io.Writer, c *inspect.Checkpoint, run *inspect.Run) {
	row := func(name, format string, args ...any) {
		fmt.Fprintf(w, "%-17s%s\n", name, fmt.Sprintf(format, args...))
	}
	row("checkpoint", "%s", c.Dir)
	row("format", "version %d", c.Version)
	if run != nil {
		row("trainer", "%s, after step %d", run.Trainer, run.Step)
	}
	row("steps taken", "%d", c.Steps)
	if c.Skips > 0 {
		row("skipped since", "%d", c.Skips)
	}
	row("ranks", "%d", len(c.Files))
	row("size", "%s", train.Bytes(c.Bytes()))
	for i, class := range c.Classes() {
		row(first(i, "parameters"), "%s %v: %s", class.Kind, class.DType, counted(class.Count))
	}
	omitted := map[string]int{}
	for _, reference := range c.Omitted {
		omitted[reference.Source]++
	}
	for i, source := range slices.Sorted(maps.Keys(omitted)) {
		row(first(i, "left out"), "%s, which are in %s", english.Plural(omitted[source], "frozen tensor", ""), shown(source))
	}
	states := c.States()
	for i, state := range states {
		row(first(i, "optimizer state"), "%s: %s", shown(state.Name), counted(state.Count))
	}
	if len(states) == 0 {
		row("optimizer state", "none")
	}
	for i, group := range slices.Sorted(maps.Keys(c.Rates)) {
		row(first(i, "learning rate"), "%g, set for group %q", c.Rates[group], group)
	}
	if c.LossScale == nil {
		row("loss scale", "not dynamic")
	} else {
		row("loss scale", "%s, dynamic", strconv.FormatFloat(c.LossScale.Scale, 'g', 10, 64))
	}
}

func listParameters(w io.Writer, c *inspect.Checkpoint) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nname\tshape\tkind\ttype\tupdates")
	for _, p := range c.Params {
		fmt.Fprintf(table, "%s\t%v\t%s\t%v\t%d\n", shown(p.Name), p.Shape, inspect.KindOf(p), p.DType, p.Updates)
	}
	_ = table.Flush() // It fails only as printing does.
}

// first returns a heading for the first of its rows, and nothing for the others.
func first(row int, heading string) string {
	if row > 0 {
		return ""
	}
	return heading
}

func counted(c inspect.Count) string {
	return fmt.Sprintf("%s %s in %s", humanize.Comma(c.Values), english.PluralWord(int(c.Values), "value", ""), english.Plural(int(c.Tensors), "tensor", ""))
}

// shown returns a name from a file as it is if it is one plain word, and otherwise quoted, so that none of it can
// command a terminal or pass for other output.
func shown(name string) string {
	if quoted := strconv.Quote(name); name == "" || strings.Contains(name, " ") || quoted[1:len(quoted)-1] != name {
		return quoted
	}
	return name
}
