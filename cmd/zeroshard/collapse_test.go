package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ruinous learns at first. As the rate rises, decay wipes that out.
const ruinous = "--method fgsm --batch 30 --epochs 60 --lr 0.3 --warmup 100 --schedule constant --weight-decay 6 --eval-samples 1 "

var (
	enoughToJudge = stripes{4, 6, 3, 180, 3}
	wentBack      = regexp.MustCompile(`After step (\d+), PGD-10 accuracy is .* Going back to the weights of step (\d+)`)
)

// rollback returns the step after which a run first went back, and the step that it went back to.
func (r results) rollback(t *testing.T) (after, to int) {
	t.Helper()
	match := wentBack.FindStringSubmatch(r.printed)
	require.NotNil(t, match, r.printed)
	after, _ = strconv.Atoi(match[1])
	to, _ = strconv.Atoi(match[2])
	return after, to
}

func TestACollapsedRunGoesBackAndCarriesOn(t *testing.T) {
	t.Parallel()
	data := enoughToJudge.write(t)
	r := trainOn(t, data, ruinous)
	after, to := r.rollback(t)
	assert.Contains(t, r.printed, "Training goes on with PGD-4.")
	assert.Len(t, r.metrics, 180)
	assert.Greater(t, r.metrics[to-1]["pgd_accuracy"], r.metrics[after-1]["pgd_accuracy"])
	assert.Positive(t, r.summary["rollbacks"])
	assert.Positive(t, r.summary["stronger_steps"])
	assert.Greater(t, scores(t, "--model", r.dir)[1], 50.0)

	c := attacking(data, ruinous+"--resume --ema 0.5")
	unbroken, out := c.unfinished(t, t.TempDir(), ""), t.TempDir()
	for _, steps := range []int{to, after} {
		c.unfinished(t, out, fmt.Sprint("--steps ", steps))
	}
	assertSameSteps(t, unbroken, c.unfinished(t, out, ""))
}

func TestARunWithNoRobustWeightsFailsAndKeepsItsResults(t *testing.T) {
	t.Parallel()
	data := enoughToJudge.write(t)
	for _, flags := range []string{ruinous + "--recover=false", "--batch 30 --epochs 30 --eps 1 --resume"} {
		out := t.TempDir()
		assert.Regexp(t, "no robust weights at eps .* its last are in .*; try --method pgd", fail(t, statusFailed, training(data, out, flags, nil)))
		assert.Contains(t, readRun(t, out).summary, "robust_accuracy")
		if strings.Contains(flags, "--resume") {
			assert.Contains(t, fail(t, statusFailed, training(data, out, flags, nil)), "no robust weights", "nor does it pass by being resumed")
			succeed(t, training(data, out, flags+" --epochs 60 --steps 91", nil))
		}
	}
}

func TestEarlyStopKeepsTheLastRobustWeightsWhereverTheRunIsBroken(t *testing.T) {
	t.Parallel()
	c := attacking(enoughToJudge.write(t), ruinous+"--early-stop --resume")
	unbroken, out := c.unfinished(t, t.TempDir(), ""), t.TempDir()
	after, to := unbroken.rollback(t)
	assert.Contains(t, unbroken.printed, "Stopping early.")
	assert.Len(t, unbroken.metrics, after)

	assert.True(t, c.unfinished(t, out, fmt.Sprint("--steps ", to)).sameBits(unbroken))
	assert.False(t, c.unfinished(t, out, fmt.Sprint("--steps ", after-1)).sameBits(unbroken))
	assertSameSteps(t, unbroken, c.unfinished(t, out, ""))
	succeed(t, c.in(out, ""))
	assertSameSteps(t, unbroken, readRun(t, out))
	assert.Equal(t, true, readRun(t, out).summary["stopped_early"])

	assert.Len(t, c.unfinished(t, copyOf(t, out), fmt.Sprint("--early-stop=false --lr 1e-3 --steps ", after+2)).metrics, after+2)

	require.NoError(t, os.Remove(filepath.Join(out, "model.safetensors")))
	assert.Contains(t, fail(t, statusFailed, c.in(out, "")), "model.safetensors, which is gone")
}

func TestAnAverageThatIsNotRobustFails(t *testing.T) {
	t.Parallel()
	args := training(stripes{4, 10, 10, 180, 50}.write(t), t.TempDir(), "--batch 30 --epochs 30 --ema 0.99999", nil)
	assert.Contains(t, fail(t, statusFailed, args), "no robust weights")
}

func TestARunThatHadNoCopyGoesBackToTheWeightsThatItResumedWith(t *testing.T) {
	t.Parallel()
	c, out := attacking(enoughToJudge.write(t), "--method fgsm --batch 30 --epochs 60 --resume"), t.TempDir()
	c.unfinished(t, out, "--steps 60")
	want := c.unfinished(t, out, "--steps 61 --recover=false")
	got := c.unfinished(t, out, "--early-stop --lr 1 --weight-decay 1.9")
	_, to := got.rollback(t)
	assert.Equal(t, 61, to)
	assert.True(t, want.sameBits(got))
}

func TestWatchingChangesNoBitOfAHealthyRun(t *testing.T) {
	t.Parallel()
	c, out := attacking(tiny.write(t), "--resume"), t.TempDir()
	c.unfinished(t, out, "--steps 2 --recover=false")
	c.unfinished(t, out, "--steps 4 --early-stop")
	assert.True(t, c.unfinished(t, out, "--early-stop=false").sameBits(c.unfinished(t, t.TempDir(), "")))
}
