package main

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/comm/mpi"
	"github.com/zeroshard/zeroshard/internal/train/launch"
)

// An ending is the exit status of a launched job, and what all its processes printed.
type ending struct {
	status         int
	stdout, stderr string
}

// A launcherRun starts a process for each command line.
type launcherRun func(t *testing.T, commands ...[]string) ending

// copies returns one command line for each of a number of processes.
func copies(n int, args []string) [][]string { return slices.Repeat([][]string{args}, n) }

func (l launcherRun) succeed(t *testing.T, commands ...[]string) string {
	t.Helper()
	e := l(t, commands...)
	require.Zero(t, e.status, e.stderr)
	assert.Empty(t, e.stderr)
	return e.stdout
}

// fail returns the job's one line of error.
func (l launcherRun) fail(t *testing.T, status int, commands ...[]string) string {
	t.Helper()
	e := l(t, commands...)
	assert.Equal(t, status, e.status, e.stderr)
	assert.Regexp(t, "^zeroshard: [^\n]+\n$", e.stderr)
	return e.stderr
}

// simulated is a launch whose processes are goroutines.
func simulated(t *testing.T, commands ...[]string) (e ending) {
	w := &simulation{bodies: make([]func(context.Context, comm.Group) error, len(commands))}
	w.joined.Add(len(commands))
	var running sync.WaitGroup
	var mutex sync.Mutex
	for rank, args := range commands {
		running.Go(func() {
			join := func(mpi.Options) (launch.World, error) { return simulatedProcess{w, rank}, nil }
			var stdout, stderr strings.Builder
			status := runUnder(t.Context(), &launch.Launcher{Rank: rank, HostRank: rank, Join: join}, args, &stdout, &stderr)
			mutex.Lock()
			defer mutex.Unlock()
			e = ending{e.status | status, e.stdout + stdout.String(), e.stderr + stderr.String()}
		})
	}
	running.Wait()
	return e
}

// A simulation is a world that runs once.
type simulation struct {
	bodies []func(context.Context, comm.Group) error
	joined sync.WaitGroup
	ran    sync.Once
	err    error
}

type simulatedProcess struct {
	*simulation
	rank int
}

func (p simulatedProcess) Rank() int    { return p.rank }
func (p simulatedProcess) Size() int    { return len(p.bodies) }
func (p simulatedProcess) Close() error { return nil }
func (p simulatedProcess) Fail(int)     {}

func (p simulatedProcess) LocalRanks() (ranks []int) {
	for rank := range p.bodies {
		ranks = append(ranks, rank)
	}
	return ranks
}

func (p simulatedProcess) Run(ctx context.Context, body func(context.Context, comm.Group) error) error {
	p.bodies[p.rank] = body
	p.joined.Done()
	p.joined.Wait()
	p.ran.Do(func() {
		p.err = comm.Run(ctx, len(p.bodies), func(ctx context.Context, group comm.Group) error {
			err := p.bodies[group.Rank()](ctx, group)
			if _, heard := errors.AsType[*comm.RankError](err); err != nil && !heard {
				return errors.New(err.Error()) // No more than that travels between processes.
			}
			return err
		})
	})
	return p.err
}

// assertSameRun compares two finished runs in all but time, memory, and the place of their folders.
func assertSameRun(t *testing.T, want, got results) {
	t.Helper()
	assert.True(t, want.sameBits(got), "weights")
	essence := func(r results) string {
		for _, fields := range append(r.metrics, r.summary, r.summary["settings"].(map[string]any)) {
			for name := range fields {
				if strings.HasSuffix(name, "bytes") || strings.HasSuffix(name, "seconds") || slices.Contains(with("out offload_dir memory"), name) {
					delete(fields, name)
				}
			}
		}
		text, err := json.Marshal([]any{r.metrics, r.summary})
		require.NoError(t, err)
		return string(text)
	}
	assert.JSONEq(t, essence(readRun(t, want.dir)), essence(readRun(t, got.dir)))
}
