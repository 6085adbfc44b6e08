// Zeroshard trains and scores models on the zeroshard engine. docs/command-line.md is its reference.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/launch"
)

type commands struct {
	Version kong.VersionFlag `help:"Show zeroshard's version."`

	Adversarial adversarialCommand `cmd:"" help:"Train an image classifier to withstand attack, and score it."`
	Finetune    finetuneCommand    `cmd:"" help:"Fine-tune a language model on text, within a memory budget."`
	Evaluate    evaluateCommand    `cmd:"" help:"Score a classifier, clean and under attack; or score a language model, and complete a prompt."`
	Plan        planCommand        `cmd:"" help:"Say what memory, disk and network fine-tuning would take, without loading a weight."`
	Inspect     inspectCommand     `cmd:"" help:"Describe a checkpoint, and verify every byte of it."`
	Export      exportCommand      `cmd:"" help:"Write a run's weights as safetensors, or its whole model for transformers, llama.cpp or Ollama."`
}

const (
	statusFailed = 1
	statusUsage  = 2
)

var errInterrupted = errors.New("interrupted")

// confine limits the Go runtime. Only main makes it do so: tests run many commands in one process.
var confine = func(int64, int) {}

func main() {
	confine = func(heap int64, threads int) {
		debug.SetMemoryLimit(heap)
		runtime.GOMAXPROCS(threads)
	}
	ctx, stop := train.WithStop(context.Background())
	stopOnSignal(stop)
	os.Exit(runUnder(ctx, launch.Detect(), os.Args[1:], os.Stdout, os.Stderr))
}

// runUnder returns the exit status. The launcher is nil for a process by itself.
func runUnder(ctx context.Context, launcher *launch.Launcher, args []string, stdout, stderr io.Writer) int {
	if launcher != nil && launcher.Rank > 0 {
		stdout = io.Discard
	}
	helped := false
	newParser := func() *kong.Kong {
		return kong.Must(new(commands),
			kong.Name("zeroshard"),
			kong.Description("Train with a sharded, offloaded optimizer."),
			kong.Vars{"version": version()},
			kong.Writers(stdout, stderr),
			kong.Exit(func(int) { helped = true }),
			kong.ValueFormatter(helpWithDefault),
			decimal(strconv.Atoi),
			decimal(func(text string) (uint64, error) { return strconv.ParseUint(text, 10, 64) }),
		)
	}
	command, remembered, err := parse(newParser, args, launcher != nil)
	if helped {
		return 0
	}
	complain := func(err error) { fmt.Fprintln(stderr, "zeroshard:", strings.ReplaceAll(err.Error(), "\n", " ")) }
	if err != nil {
		err = usageError{err}
	} else if len(remembered) > 0 {
		fmt.Fprintln(stdout, "Taken from the run:", strings.Join(remembered.Args(), " "))
	}
	switch {
	case launcher != nil && (err != nil || flagValue(command, "timeout") != nil):
		return statusOf(launched(ctx, launcher, command, err, stdout, complain))
	case launcher != nil && launcher.Rank > 0: // The command has no ranks to spread, so one process does it all.
		return 0
	case err == nil:
		err = execute(ctx, launch.Processes{}, command, stdout)
	}
	if err != nil {
		complain(err)
	}
	return statusOf(err)
}

// version names the release that was installed, or the commit of a build in a clone, and the Go that built it.
func version() string {
	release := "(devel)"
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		release = build.Main.Version
	}
	return fmt.Sprintf("zeroshard %s, built with %s for %s/%s", release, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func statusOf(err error) int {
	switch {
	case err == nil:
		return 0
	case strings.HasSuffix(err.Error(), seeHelp): // Of another process's error there is only the text.
		return statusUsage
	}
	return statusFailed
}

// execute calls a command's Run, which may take the context, the processes, the output and its progress.
func execute(ctx context.Context, processes launch.Processes, command *kong.Context, stdout io.Writer) error {
	command.BindTo(ctx, (*context.Context)(nil))
	command.BindTo(stdout, (*io.Writer)(nil))
	p := &progress{out: stdout, printed: time.Now()}
	defer p.hide()
	return p.explain(ctx, command.Run(processes, p))
}

// A usageError is a bad command or flag.
type usageError struct{ error }

const seeHelp = " (see --help)"

func (e usageError) Error() string { return e.error.Error() + seeHelp }

// helpWithDefault states a default that a placeholder hides.
func helpWithDefault(value *kong.Value) string {
	if value.Default == "" {
		return value.Help
	}
	return fmt.Sprintf("%s Default: %s.", value.Help, value.Default)
}
