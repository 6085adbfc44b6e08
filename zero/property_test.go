package zero_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/update"
	"github.com/zeroshard/zeroshard/internal/testkit/checkpointtest"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// memory is the settings that must not change a result.
type memory struct {
	ChunkBytes int64
	Threads    int
	Opaque     bool
	Room       int64  // on an accelerator, a tight rank's budget has so many of its largest pages more
	Host       int64  // and the host's has room for so many of them, or with 0 no cap
	Restarts   bool   // whenever there is no gradient, the engine is saved and then loaded, or replaced by one that is
	Rewrites   bool   // after each step, the optimizer's state is read, dropped and written back
	Lent       []bool // by parameter: the caller has its Storage
	Tight      []bool // by rank: its pool has the least budget that it accepts

	gpu *device.Device // unless nil, it takes the place of the CPU and of the opaque device
}

func drawMemory(t *rapid.T, s *script) memory {
	return memory{
		ChunkBytes: rapid.SampledFrom([]int64{1, 5000, 20_000, 0}).Draw(t, "chunk bytes"),
		Threads:    rapid.IntRange(1, 4).Draw(t, "threads"),
		Opaque:     rapid.SampledFrom([]bool{true, true, false}).Draw(t, "opaque"),
		Room:       rapid.SampledFrom([]int64{0, 0, 2}).Draw(t, "room"),
		Host:       rapid.SampledFrom([]int64{1, 1, 1, 5, 0}).Draw(t, "host"),
		Restarts:   rapid.Bool().Draw(t, "restarts") && s.count("write weights") < 2, // A checkpoint has masters that have followed.
		Rewrites:   rapid.Bool().Draw(t, "rewrites"),
		Lent:       rapid.SliceOfN(rapid.Bool(), len(s.Params), len(s.Params)).Draw(t, "lent"),
		Tight:      rapid.SliceOfN(rapid.SampledFrom([]bool{true, true, false}), s.Ranks, s.Ranks).Draw(t, "tight"),
	}
}

// tester is what a test and a property test have in common.
type tester interface {
	devicetest.T
	require.TestingT
	Context() context.Context
	Fatalf(format string, args ...any)
}

// spills counts the runs in which bytes moved.
type spills struct{ offDevice, offDisk, both int }

func (s *spills) count(stats ...offload.Stats) {
	for counter, happened := range map[*int]func(offload.Stats) bool{
		&s.offDevice: func(s offload.Stats) bool { return s.Device.Out > 0 },
		&s.offDisk:   func(s offload.Stats) bool { return s.Disk.Out > 0 },
		&s.both:      func(s offload.Stats) bool { return s.Device.Out > 0 && s.Disk.Out > 0 },
	} {
		if slices.ContainsFunc(stats, happened) {
			*counter++
		}
	}
}

// Random scripts under random settings give the reference's answers, and the bits of the plainest setting.
// To search further: go test ./zero -run Random -rapid.checks 10000 -rapid.seed 0
func TestRandomScripts(t *testing.T) {
	seeded := false
	flag.Visit(func(f *flag.Flag) { seeded = seeded || f.Name == "rapid.seed" })
	if !seeded {
		require.NoError(t, flag.Set("rapid.seed", "1"))
		require.NoError(t, flag.Set("rapid.checks", "200"))
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	dir, moved := t.TempDir(), spills{}
	rapid.Check(t, func(t *rapid.T) {
		s := drawScript(t)
		moved.count(s.check(t, drawMemory(t, s), dir)...)
	})
	t.Log(moved)
	require.Greater(t, moved.offDisk, 10, "too few runs reached the disk")
	require.Greater(t, moved.offDevice, 10, "too few runs exceeded a device's budget")
	require.Greater(t, moved.both, 5, "too few exceeded the host's too")
}

func TestRandomScriptsOnAGPU(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	gpu, moved := gputest.Device(t, 0), spills{}
	for seed := range 8 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := rapid.Custom(drawScript).Example(seed)
			m := rapid.Custom(func(t *rapid.T) memory { return drawMemory(t, s) }).Example(seed)
			m.gpu, m.ChunkBytes, m.Tight[0], m.Room, m.Host = &gpu, 5000, true, 0, int64(1-seed%2)
			moved.count(s.check(t, m, t.TempDir())...)
		})
	}
	t.Log(moved)
	require.Greater(t, moved.offDevice, 2, "too few runs exceeded the GPU's budget")
	require.Positive(t, moved.both, "none exceeded the host's too")
}

// check plays a script in the plainest setting and in another, and returns what the ranks' pools did in that one.
func (s *script) check(t tester, m memory, dir string) []offload.Stats {
	plainest := memory{Threads: 2, Tight: make([]bool, s.Ranks), gpu: m.gpu}
	if s.Divergent {
		plainest.ChunkBytes, plainest.Lent = m.ChunkBytes, m.Lent
	}
	plain, _ := play(t, s, plainest, dir)
	want := playReference(s)
	require.Len(t, plain, len(want))
	for i, w := range want {
		if got := plain[i]; got != w && !(math.IsNaN(got) && math.IsNaN(w)) && !(math.Abs(got-w) <= 5e-6*max(1, math.Abs(w))) {
			t.Fatalf("value %d of %d is %v, but the reference has %v", i, len(want), got, w)
		}
	}
	other, stats := play(t, s, m, dir)
	require.True(t, sameBits(plain, other), "memory settings changed the bits")
	return stats
}

func sameBits(a, b []float64) bool {
	return slices.EqualFunc(a, b, func(x, y float64) bool { return math.Float64bits(x) == math.Float64bits(y) })
}

// play returns what a script shows, which must be the same on all ranks, and what their pools did.
func play(t tester, s *script, m memory, dir string) (trace []float64, stats []offload.Stats) {
	runtime.GOMAXPROCS(m.Threads)
	traces, pools := make([][]float64, s.Ranks), make([]*offload.Pool, s.Ranks)
	for rank := range pools {
		pools[rank] = got(offload.NewPool(s.budget(t, m, rank, dir)))
	}
	files := checkpointtest.New()
	err := comm.Run(t.Context(), s.Ranks, func(ctx context.Context, group comm.Group) error {
		p := player{script: s, ctx: ctx, rank: group.Rank()}
		specs, free := s.specs(m, pools[p.rank].Device())
		defer free()
		start := func() {
			p.engine = got(zero.New(ctx, group, specs, s.config(m, pools[p.rank])))
			p.engine.KeepCheckpointsIn(files)
		}
		start()
		defer func() { p.engine.Abort() }()
		for i, o := range s.Ops {
			if p.apply(o); m.Rewrites && o.Kind == "step" {
				p.rewriteState()
			}
			if m.Restarts && (o.Kind == "step" && !s.Keeps || o.Kind == "zero grad") {
				if must(p.engine.Save(ctx, "/checkpoint")); i%2 == 0 {
					must(p.engine.Close(ctx))
					start()
				}
				must(p.engine.Load(ctx, "/checkpoint"))
			}
		}
		for i, shape := range s.Params {
			p.record(p.read(region{Param: i, Hi: shape.Rows})...)
		}
		traces[p.rank] = p.trace
		return p.engine.Close(ctx)
	})
	for _, pool := range pools {
		stats = append(stats, pool.Stats())
		require.True(t, empties(pool))
		require.NoError(t, pool.Close())
	}
	require.NoError(t, err)
	for rank := range traces {
		require.True(t, sameBits(traces[0], traces[rank]), "rank %d disagrees with rank 0", rank)
	}
	return traces[0], stats
}

func (s *script) budget(t tester, m memory, rank int, dir string) offload.Budget {
	budget := offload.Budget{On: devicetest.CPU(t), Dir: dir}
	if m.gpu != nil {
		budget.On = *m.gpu
	} else if m.Opaque {
		budget.On = devicetest.Opaque(t)
	}
	if !m.Tight[rank] {
		return budget
	}
	specs, free := s.specs(m, budget.On)
	defer free()
	pool := got(offload.NewPool(budget)) // only to say where Storage belongs
	defer func() { must(pool.Close()) }()
	f := got(zero.Measure(specs, s.config(m, pool), s.Ranks))
	// A whole parameter may be leased while another is borrowed, which is more than New reserves.
	var largest int64
	for _, p := range s.Params {
		largest = max(largest, offload.PageSize(p.Rows*p.Width*4))
	}
	if budget.Host = f.Least + 2*largest; budget.On != budget.On.Host() {
		page := max(f.Chunk, largest)
		budget.Device, budget.Host = budget.Host+m.Room*page, m.Host*page
	}
	return budget
}

func (s *script) specs(m memory, on device.Device) (specs []zero.Spec, free func()) {
	for i, p := range s.Params {
		spec := vector(paramName(i), s.initial(i)...)
		spec.Shape, spec.Frozen, spec.Precision, spec.Group = []int{p.Rows, p.Width}, p.Frozen, p.Precision, []string{"", "other"}[p.Rule]
		if m.Lent != nil && m.Lent[i] && p.Rows*p.Width > 0 {
			spec.Storage = got(on.Alloc(cmp.Or(p.Precision, device.Float32), p.Rows*p.Width))
		}
		specs = append(specs, spec)
	}
	return specs, func() {
		for _, spec := range specs {
			if spec.Storage.Len() > 0 {
				on.Free(spec.Storage)
			}
		}
	}
}

func (s *script) config(m memory, pool *offload.Pool) zero.Config {
	return zero.Config{
		Rule: s.Rules[0], Groups: map[string]optim.Rule{"other": s.Rules[1]}, Schedule: schedule,
		Clip: s.clip(), LossScale: clip.Static(s.Scale), Stage: s.Stage, ChunkBytes: m.ChunkBytes, Memory: pool, KeepGradient: s.Keeps,
	}
}

// A player is one rank playing a script.
type player struct {
	*script
	ctx    context.Context
	engine *zero.Engine
	rank   int
	trace  []float64

	loan   *zero.Loan // stays open over the next Add to another parameter
	loaned region
}

func (p *player) rows(r region) *zero.Param { return p.engine.Params()[r.Param].Rows(r.Lo, r.Hi) }

func (p *player) record(values ...float32) {
	for _, v := range values {
		p.trace = append(p.trace, float64(v))
	}
}

// read returns a region's master weights, having checked that the model sees their rounding.
func (p *player) read(r region) []float32 {
	rows := p.rows(r)
	master, weights := make([]float32, rows.Len()), make([]float32, rows.Len())
	must(rows.ReadMaster(p.ctx, master))
	lease := got(rows.Acquire(p.ctx))
	defer lease.Release()
	must(lease.ReadFloats(weights))
	if !slices.Equal(weights, rounded(master, rows.DType())) {
		panic(fmt.Sprintf("the weights of %+v are stale", r))
	}
	return master
}

// rewriteState writes each parameter's state back in two runs of rows.
func (p *player) rewriteState() {
	for i, param := range p.engine.Params() {
		updates, shape := param.Updates(), p.Params[i]
		if updates == 0 {
			continue
		}
		runs := []*zero.Param{param.Rows(shape.Rows/2, shape.Rows), param.Rows(0, shape.Rows/2)}
		states := make([][][]float32, len(runs))
		for j, run := range runs {
			for range got(update.Compile(p.Rules[shape.Rule])).State {
				states[j] = append(states[j], make([]float32, run.Len()))
			}
			must(run.ReadState(p.ctx, states[j]...))
		}
		must(param.WriteState(p.ctx, 0))
		for j, run := range runs {
			must(run.WriteState(p.ctx, updates, states[j]...))
		}
	}
}

func (p *player) apply(o op) {
	switch target := p.rows(o.Target); o.Kind {
	case "backward":
		must(p.engine.Backward(p.ctx, func(pass *zero.Pass) error {
			for _, add := range o.Adds[p.rank] {
				p.read(add)
				p.add(pass, add)
			}
			p.commit()
			if p.Counted {
				pass.Count(o.Counts[p.rank])
			}
			return nil
		}))
	case "step":
		result := got(p.engine.Step(p.ctx))
		fault := slices.Index(p.engine.Params(), p.engine.Param(result.NonFinite))
		p.trace = append(p.trace, result.GradNorm, result.GradMax, float64(fault))
	case "zero grad":
		p.engine.ZeroGrad()
	case "norm":
		p.trace = append(p.trace, got(p.engine.GradNorm(p.ctx)))
	case "read grad":
		grad := make([]float32, target.Len())
		must(target.ReadGrad(p.ctx, grad))
		p.record(grad...)
	case "write grad":
		must(target.WriteGrad(p.ctx, p.values(o.Target, 1)))
	case "write master":
		must(target.WriteMaster(p.ctx, p.values(o.Target, 1)))
	case "write weights":
		must(target.WriteWeights(p.ctx, p.values(o.Target, 1)))
	case "perturb": // and restore, which the reference can ignore
		backup := make([]float32, target.Len())
		must(target.ReadWeights(p.ctx, backup))
		must(target.WriteWeights(p.ctx, p.values(o.Target, 1)))
		p.read(o.Target)
		must(target.WriteWeights(p.ctx, backup))
	case "read alone":
		if p.rank == o.Rank {
			p.read(o.Target)
		}
	}
}

func (p *player) add(pass *zero.Pass, r region) {
	if r.Borrow || r.Param == p.loaned.Param {
		p.commit()
	}
	if r.Borrow {
		p.loan, p.loaned = got(pass.Borrow(p.rows(r))), r
		must(p.loan.Buffer().WriteFloats(p.values(r, p.Scale)))
		return
	}
	buffer := typed(p.values(r, p.Scale), r.DType)
	must(pass.Add(p.rows(r), buffer))
	must(buffer.WriteFloats(filled(buffer.Len(), nan))) // it was only borrowed
}

func (p *player) commit() {
	if p.loan != nil {
		must(p.loan.Commit())
		p.loan = nil
	}
}
