//go:build linux && !race

package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/testkit/mpitest"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// endless makes a run that no test outlasts, so that none depends on being quicker than it.
const endless = " --epochs 100000 "

// A victim is a command in a process of its own, or a launcher's job.
type victim struct {
	*exec.Cmd
	out    string
	stderr strings.Builder
	ended  chan struct{}
}

func itself(t *testing.T, args []string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = os.Environ()
	return cmd
}

func startVictim(t *testing.T, cmd *exec.Cmd, out string) *victim {
	t.Helper()
	v := &victim{Cmd: cmd, out: out, ended: make(chan struct{})}
	cmd.Env, cmd.Stderr = append(cmd.Env, asRank+"=1"), &v.stderr
	require.NoError(t, cmd.Start())
	go func() {
		defer close(v.ended)
		_ = cmd.Wait() // Tests look at its state.
	}()
	t.Cleanup(func() { <-v.ended })
	return v
}

func (v *victim) until(t *testing.T, condition func() bool) {
	t.Helper()
	for !condition() {
		select {
		case <-v.ended:
			require.FailNow(t, "it ended by itself", v.stderr.String())
		case <-time.After(200 * time.Microsecond):
		}
	}
}

func (v *victim) untilStep(t *testing.T, step int) {
	t.Helper()
	v.until(t, func() bool { return logged(v.out) >= step })
}

func (v *victim) end(t *testing.T, signal syscall.Signal) syscall.WaitStatus {
	t.Helper()
	require.NoError(t, v.Process.Signal(signal))
	<-v.ended
	return v.ProcessState.Sys().(syscall.WaitStatus)
}

func logged(out string) int {
	text, _ := os.ReadFile(filepath.Join(out, "metrics.jsonl")) // It may not be there yet.
	return bytes.Count(text, []byte("\n"))
}

// savedStep returns 0 if there is no checkpoint.
func savedStep(t *testing.T, out string) int {
	if !rundir.HasCheckpoint(out) {
		return 0
	}
	return int(stateIn(t, out)["step"].(float64))
}

// inSave reports whether the folder of a run on two ranks has files of a save beside its checkpoint's.
func inSave(out string) bool {
	files, _ := os.ReadDir(filepath.Join(out, "checkpoint")) // It may not be there yet.
	return len(files) > 3
}

// assertEndsUnbroken resumes a run for a few more steps, and compares it with one that was never broken.
func assertEndsUnbroken(t *testing.T, c course, out, flags string) {
	t.Helper()
	steps := logged(out) + 2
	if flags += fmt.Sprint(" --steps ", steps); c.done != "Scoring" {
		c.done = fmt.Sprint("after ", steps, " steps")
	}
	assertSameSteps(t, c.unfinished(t, t.TempDir(), flags), c.unfinished(t, out, flags+" --resume"))
}

func endlessCourses(t *testing.T) map[string]course {
	return map[string]course{
		"finetune":     tuningOn(tinyModel(t, "gpt2"), saved(t, "a.jsonl", completions(1, 11)), endless+"--batch 2 --dropout 0.1 --warmup 40 --eval-every 4", ""),
		"adversarial":  attacking(tiny.write(t), endless+"--warmup 300 --delta-init previous --alpha 0.03 --augment crop --early-stop"),
		"every option": attacking(tiny.write(t), endless+everyOption+"--ramp 0.0001 --eps 0.05 --lr 1e-3 --warmup 300 --early-stop"),
	}
}

func TestFiftyKillsChangeNoBit(t *testing.T) {
	t.Parallel()
	for name, c := range endlessCourses(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out, draws := t.TempDir(), rand.New(rand.NewPCG(5, 0))
			var inSaves, advances, step int
			for range 50 {
				v := startVictim(t, itself(t, c.in(out, "--ranks 2 --resume --save-every 2")), out)
				switch moment, pause := draws.IntN(5), time.Duration(draws.Int64N(int64(5*time.Millisecond))); moment {
				case 0: // as it starts or loads
					time.Sleep(20 * pause)
				case 1: // as soon as it is seen to save
					v.untilStep(t, logged(out)+1)
					v.until(t, func() bool { return inSave(out) })
				default:
					v.untilStep(t, logged(out)+moment-1)
					time.Sleep(pause)
				}
				require.Equal(t, syscall.SIGKILL, v.end(t, syscall.SIGKILL).Signal(), v.stderr.String())
				if inSave(out) {
					inSaves++
				}
				before := step
				if step = savedStep(t, out); step > before {
					advances++
				}
				require.GreaterOrEqual(t, step, before)
			}
			t.Logf("%d kills left a save unfinished, and the checkpoint advanced between %d, to step %d", inSaves, advances, step)
			assert.Positive(t, inSaves)
			assert.GreaterOrEqual(t, advances, 5, "a run that logs three more steps has saved")
			assertEndsUnbroken(t, c, out, "--ranks 2")
		})
	}
}

func assertSavedAndSaidSo(t *testing.T, v *victim) {
	t.Helper()
	<-v.ended
	assert.Equal(t, statusFailed, v.ProcessState.ExitCode())
	assert.Equal(t, 1, strings.Count(v.stderr.String(), "zeroshard:"), v.stderr.String())
	assert.Contains(t, v.stderr.String(), fmt.Sprintf("zeroshard: interrupted after step %d of 300000, which is saved;", logged(v.out)))
	assert.Equal(t, logged(v.out), savedStep(t, v.out))
}

func TestASignalSavesTheRun(t *testing.T) {
	t.Parallel()
	c, out, flags := endlessCourses(t)["adversarial"], t.TempDir(), ""
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGUSR1} {
		v := startVictim(t, itself(t, c.in(out, flags)), out)
		v.untilStep(t, logged(out)+1)
		v.end(t, signal)
		assertSavedAndSaidSo(t, v)
		flags = "--resume"
	}
	assertEndsUnbroken(t, c, out, "")
}

func TestASecondSignalKills(t *testing.T) {
	t.Parallel()
	c, out := endlessCourses(t)["adversarial"], t.TempDir()
	interrupt(t, "epoch      1/", c.in(out, ""))
	// Opening a pipe that nobody writes to takes for ever, and no stop cuts it short.
	metrics := filepath.Join(out, "metrics.jsonl")
	require.NoError(t, os.Remove(metrics))
	require.NoError(t, syscall.Mkfifo(metrics, 0o600))
	v := startVictim(t, itself(t, c.in(out, "--resume")), out)
	v.until(t, func() bool { return rundir.Has(out, "metrics.jsonl.partial") })
	for v.Process.Signal(syscall.SIGTERM) == nil {
		time.Sleep(echo / 2)
	}
	<-v.ended
	assert.Equal(t, syscall.SIGTERM, v.ProcessState.Sys().(syscall.WaitStatus).Signal())
	assert.Equal(t, 4, savedStep(t, out))
}

func TestASignalToAnyRankSavesAnMPIJob(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, launcher mpitest.Launcher) {
		t.Parallel()
		c, out, pidFile := endlessCourses(t)["adversarial"], t.TempDir(), filepath.Join(t.TempDir(), "pid")
		v := startVictim(t, launcher.Command(t, 2, os.Args[0], c.in(out, "")...), out)
		v.untilStep(t, 2)
		v.end(t, syscall.SIGUSR1)
		assertSavedAndSaidSo(t, v)

		args := c.in(out, "--resume")
		second := append([]string{":", "-np", "1", "sh", "-c", `echo $$ >"$0" && exec "$@"`, pidFile, os.Args[0]}, args...)
		v = startVictim(t, launcher.Command(t, 1, os.Args[0], append(args, second...)...), out)
		v.untilStep(t, logged(out)+1)
		pid, err := strconv.Atoi(strings.TrimSpace(readFile(t, pidFile)))
		require.NoError(t, err)
		require.NoError(t, syscall.Kill(pid, syscall.SIGTERM))
		assertSavedAndSaidSo(t, v)
		assertEndsUnbroken(t, c, out, "")
	})
}
