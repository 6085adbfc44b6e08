package zero_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// deadline turns a hang into a failure.
func deadline(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// A setup is one way to run a case.
type setup struct {
	ranks int
	stage zero.Stage
	tier  string // "memory", "disk" or "opaque"
}

// A rank is one rank's tools for writing a case. Its methods fail the test on an error.
type rank struct {
	*zero.Engine
	setup
	t     *testing.T
	ctx   context.Context
	group comm.Group
	pool  *offload.Pool
}

const smallBudget = 256 << 10

// everywhere runs a case at each stage, on 1 to 3 ranks, in memory, on disk and on the opaque device.
func everywhere(t *testing.T, body func(r *rank)) {
	for ranks := 1; ranks <= 3; ranks++ {
		onRanks(t, ranks, body)
	}
}

func onRanks(t *testing.T, ranks int, body func(r *rank)) {
	for stage := zero.Stage1; stage <= zero.Stage3; stage++ {
		for _, tier := range []string{"memory", "disk", "opaque"} {
			t.Run(fmt.Sprintf("ranks=%d/stage=%d/%s", ranks, stage, tier), func(t *testing.T) {
				require.NoError(t, setup{ranks, stage, tier}.run(t, body))
			})
		}
	}
}

func (s setup) run(t *testing.T, body func(r *rank)) error {
	return comm.Run(deadline(t), s.ranks, func(ctx context.Context, group comm.Group) error {
		budget := offload.Budget{On: devicetest.CPU(t)}
		switch s.tier {
		case "disk":
			budget.Host, budget.Dir = smallBudget, t.TempDir()
		case "opaque":
			budget.On = devicetest.Opaque(t)
		}
		pool, err := offload.NewPool(budget)
		require.NoError(t, err)
		t.Cleanup(func() {
			assert.True(t, empties(pool), "bytes are left in the pool")
			assert.NoError(t, pool.Close())
		})
		r := &rank{setup: s, t: t, ctx: ctx, group: group, pool: pool}
		defer func() {
			if r.Engine != nil {
				r.Abort()
			}
		}()
		if body(r); r.Engine == nil {
			return nil
		}
		return r.Close(ctx)
	})
}

// empties reports whether a pool holds nothing, once any copies that are under way have ended.
func empties(pool *offload.Pool) bool {
	for start := time.Now(); time.Since(start) < 10*time.Second; time.Sleep(time.Millisecond) {
		if stats := pool.Stats(); stats.Host.Held+stats.Device.Held+stats.Disk.Held == 0 {
			return true
		}
	}
	return false
}

// vector returns the spec of a parameter with the given values.
func vector(name string, values ...float32) zero.Spec {
	return zero.Spec{Name: name, Shape: []int{len(values)}, Init: func(dst []float32, offset int) error {
		copy(dst, values[offset:])
		return nil
	}}
}

// configure fills in the rank's setup, small chunks, and by default plain SGD with a rate of 1.
func (r *rank) configure(cfg zero.Config) zero.Config {
	cfg.Stage, cfg.Memory, cfg.ChunkBytes = r.stage, r.pool, 4<<10
	if cfg.Rule == nil {
		cfg.Rule = optim.NewSGD(1)
	}
	return cfg
}

// start makes the rank's engine, by default with the one parameter w = [0, 0].
func (r *rank) start(cfg zero.Config, specs ...zero.Spec) {
	if specs == nil {
		specs = []zero.Spec{vector("w", 0, 0)}
	}
	var err error
	r.Engine, err = zero.New(r.ctx, r.group, specs, r.configure(cfg))
	require.NoError(r.t, err)
}

// spill pushes all that is not pinned to disk, where there is one. A small case would otherwise never get there.
func (r *rank) spill() {
	if r.tier != "disk" {
		return
	}
	account := r.pool.Open(offload.Need{})
	defer account.Close()
	for range smallBudget / (16 << 10) {
		pin, err := account.Pin(account.NewPage(16<<10), offload.Write)
		require.NoError(r.t, err)
		pin.Release()
	}
	require.Positive(r.t, r.pool.Stats().Disk.In)
}

func (r *rank) id() int { return r.group.Rank() }

func (r *rank) w() *zero.Param { return r.Params()[0] }

// backward makes a pass that adds grad to the first parameter.
func (r *rank) backward(grad ...float32) {
	require.NoError(r.t, r.Backward(r.ctx, func(pass *zero.Pass) error { return pass.Add(r.w(), device.Floats(grad)) }))
	r.spill()
}

func (r *rank) step() zero.Result {
	result, err := r.Step(r.ctx)
	require.NoError(r.t, err)
	r.spill()
	return result
}

func (r *rank) gradNorm() float64 {
	norm, err := r.GradNorm(r.ctx)
	require.NoError(r.t, err)
	return norm
}

// read returns p's weights as the model sees them.
func (r *rank) read(p *zero.Param) []float32 {
	lease, err := p.Acquire(r.ctx)
	require.NoError(r.t, err)
	defer lease.Release()
	values := make([]float32, lease.Len())
	require.NoError(r.t, lease.ReadFloats(values))
	return values
}

func (r *rank) master(p *zero.Param) []float32 {
	values := make([]float32, p.Len())
	require.NoError(r.t, p.ReadMaster(r.ctx, values))
	return values
}

func (r *rank) grad(p *zero.Param) []float32 {
	values := make([]float32, p.Len())
	require.NoError(r.t, p.ReadGrad(r.ctx, values))
	return values
}

func (r *rank) setMaster(values ...float32) {
	require.NoError(r.t, r.w().WriteMaster(r.ctx, values))
	r.spill()
}

// expect checks the weights of the first parameter.
func (r *rank) expect(want ...float32) {
	r.t.Helper()
	assert.InDeltaSlice(r.t, want, r.read(r.w()), 1e-6)
}

func filled(n int, value float32) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = value
	}
	return values
}
