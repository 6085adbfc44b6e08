// Zeroshard trains and scores models on the zeroshard engine. docs/command-line.md is its reference.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
)

type commands struct {
	Adversarial adversarialCommand `cmd:"" help:"Train an image classifier to withstand attack, and score it."`
	Finetune    finetuneCommand    `cmd:"" help:"Fine-tune a language model on text, within a memory budget."`
	Evaluate    evaluateCommand    `cmd:"" help:"Score a classifier, clean and under attack; or score a language model, and complete a prompt."`
	Plan        planCommand        `cmd:"" help:"Say what memory, disk and network fine-tuning would take, without loading a weight."`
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
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second Ctrl-C kills at once.
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// run returns the exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	helped := false
	parser := kong.Must(new(commands),
		kong.Name("zeroshard"),
		kong.Description("Train with a sharded, offloaded optimizer."),
		kong.Writers(stdout, stderr),
		kong.Exit(func(int) { helped = true }),
		kong.BindFor(ctx),
		kong.BindFor(stdout),
		kong.ValueFormatter(helpWithDefault),
		decimal(strconv.Atoi),
		decimal(func(text string) (uint64, error) { return strconv.ParseUint(text, 10, 64) }),
	)
	command, err := parser.Parse(args)
	if helped {
		return 0
	}
	if err != nil {
		err = usageError{err}
	} else if err = command.Run(); err == nil {
		return 0
	}
	fmt.Fprintln(stderr, "zeroshard:", strings.ReplaceAll(err.Error(), "\n", " "))
	if _, usage := errors.AsType[usageError](err); usage {
		return statusUsage
	}
	return statusFailed
}

// A usageError is a bad command or flag.
type usageError struct{ error }

func (e usageError) Error() string { return e.error.Error() + " (see --help)" }

// helpWithDefault states a default that a placeholder hides.
func helpWithDefault(value *kong.Value) string {
	if value.Default == "" {
		return value.Help
	}
	return fmt.Sprintf("%s Default: %s.", value.Help, value.Default)
}
