package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/launch"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
)

// quietFor is how long a run goes without printing, off a terminal.
const quietFor = 10 * time.Second

// progress prints a line for each epoch. Between them it shows a bar on a terminal, and elsewhere a line now and then.
type progress struct {
	out     io.Writer
	heading string
	plan    train.Plan
	steps   int                      // taken
	watched *rundir.Float            // the PGD accuracy, if it has been measured in this epoch
	saved   string                   // the folder, once the steps are over and it has the weights
	bar     *progressbar.ProgressBar // nil off a terminal
	printed time.Time
}

// Reading shows how far a download or a tokenising has got, unless it is over quickly.
func (p *progress) Reading(file string, done, total int64) {
	if time.Since(p.printed) >= quietFor && done < total {
		p.Note(fmt.Sprintf("reading %s: %s of %s", file, train.Bytes(done), train.Bytes(total)))
	}
}

// Checking shows how far the first reading of a set's pictures has got, unless it is over quickly.
func (p *progress) Checking(done, total int) {
	if time.Since(p.printed) >= quietFor && done < total {
		p.Note(fmt.Sprintf("checking pictures: %d of %d", done, total))
	}
}

// Scoring shows how far a score has got, unless it is over quickly.
func (p *progress) Scoring(share float64) {
	if time.Since(p.printed) >= quietFor && share < 1 {
		p.Note(fmt.Sprintf("scoring: %d%% done", int(100*share)))
	}
}

func (p *progress) Start(plan train.Plan, sizes sizing.Sizes) {
	p.plan, p.steps = plan, plan.From.Step
	if sizes.Disk > 0 {
		p.Note(fmt.Sprintf("Keeping within %s of memory, with up to %s on disk.", train.Bytes(sizes.Budget.Host), train.Bytes(sizes.Disk)))
	}
	left, more := plan.Steps-plan.From.Step, ""
	if plan.From.Step > 0 {
		more = "more "
	}
	samples := english.PluralWord(plan.Samples, "sample", "")
	p.Note(fmt.Sprintf("%s: %d %s, %d %s%s of %d.", p.heading, plan.Samples, samples, left, more, english.PluralWord(left, "step", ""), plan.StepSamples()))
	if file, ok := p.out.(*os.File); ok && left > 0 && term.IsTerminal(int(file.Fd())) {
		p.bar = progressbar.NewOptions(left,
			progressbar.OptionSetWriter(p.out),
			progressbar.OptionSetWidth(30),
			progressbar.OptionShowCount(),
			progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionClearOnFinish(),
		)
	}
}

func (p *progress) Step(step rundir.Step) {
	p.steps, p.watched = step.Step, cmp.Or(step.PGDAccuracy, p.watched)
	switch {
	case p.bar != nil:
		p.bar.Describe(fmt.Sprintf("loss %.4f", step.Loss))
		_ = p.bar.Add(1)
	case time.Since(p.printed) >= quietFor:
		p.Note(fmt.Sprintf("step %d/%d  loss %.4f", step.Step, p.plan.Steps, step.Loss))
	}
}

func (p *progress) Epoch(sums train.Epoch, last rundir.Step) {
	line := fmt.Sprintf("epoch %*d/%d  loss %.4f", len(fmt.Sprint(p.plan.Epochs)), last.Epoch, p.plan.Epochs, float64(sums.Loss)/sums.Count)
	if last.Accuracy != nil {
		line += "  accuracy " + percent(float64(sums.Correct)/sums.Count)
	}
	if p.watched != nil {
		line += fmt.Sprintf("  under PGD %.0f%%", 100**p.watched)
	}
	p.watched = nil
	line += fmt.Sprintf("  %.1f s", sums.Seconds)
	if sums.Skipped > 0 {
		line += fmt.Sprintf("  steps skipped (gradient not finite): %d", sums.Skipped)
	}
	p.Note(line)
}

func (p *progress) Trained(out string) { p.saved = out }

func (p *progress) Note(text string) {
	p.hide()
	fmt.Fprintln(p.out, text)
	p.printed = time.Now()
}

// hide clears the bar's line until the next step.
func (p *progress) hide() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}

// explain words the error of a command that was interrupted, and says how far a run had got if that was after its steps.
func (p *progress) explain(ctx context.Context, err error) error {
	switch {
	case err == nil || !launch.Interrupted(ctx):
		return err
	case p.saved == "":
		return errInterrupted
	default:
		return fmt.Errorf("%w after step %d of %d; %s has the weights that were last saved", errInterrupted, p.steps, p.plan.Steps, p.saved)
	}
}

func printSummary(w io.Writer, s train.Summary, out string) {
	fmt.Fprintf(w, "training time    %.1f s\n", s.TrainSeconds)
	fmt.Fprintf(w, "peak memory      %s, and %s on disk\n", train.Bytes(s.ResidentBytes), train.Bytes(s.PeakBytes.Disk))
	if s.ResidentBytes > s.Budget {
		fmt.Fprintf(w, "                 Warning: that is over the budget of %s.\n", train.Bytes(s.Budget))
	}
	if s.LargestResident > s.ResidentBytes {
		fmt.Fprintf(w, "                 That is rank 0's. Another's was %s.\n", train.Bytes(s.LargestResident))
	}
	if s.GPUs != nil {
		fmt.Fprintf(w, "peak in the pool %s on a GPU, and %s pinned on the host\n", train.Bytes(s.PeakBytes.Device), train.Bytes(s.PeakBytes.Host))
	}
	fmt.Fprintf(w, "results          %s\n", out)
}

func percent(share float64) string { return fmt.Sprintf("%.2f%%", 100*share) }
