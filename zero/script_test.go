package zero_test

import (
	"fmt"
	"math"
	"math/rand/v2"

	"pgregory.net/rapid"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// A script is a random training run, without the settings that must not change its result.
type script struct {
	Ranks     int
	Stage     zero.Stage
	Params    []shape
	Rules     [2]optim.Rule // of the default group, and of "other"
	ClipBy    string
	Scale     float64
	Counted   bool
	Keeps     bool // the gradient, through steps
	Divergent bool // ranks add to different parameters
	Ops       []op
}

type shape struct {
	Rows, Width int
	Frozen      bool
	Rule        int
	Precision   device.DType
}

type op struct {
	Kind   string
	Adds   [][]region // of a backward, by rank
	Counts []int
	Target region // of the other kinds
	Rank   int    // that reads alone
}

// A region is some rows of a parameter, with the values for them.
type region struct {
	Param, Lo, Hi int
	Seed          uint64
	DType         device.DType
	Borrow        bool
	Poison        bool
}

var floatTypes = []device.DType{device.Float32, device.Float32, device.BFloat16, device.Float16}

const clipBound = 0.5

func (s *script) clip() clip.Rule {
	return map[string]clip.Rule{"norm": clip.ByNorm(clipBound), "max": clip.ByInfNorm(clipBound), "value": clip.ByValue(clipBound)}[s.ClipBy]
}

func drawScript(t *rapid.T) *script {
	rules := rapid.SampledFrom([]optim.Rule{
		optim.SGD{LR: 0.1},
		optim.SGD{LR: 0.1, Momentum: 0.9, WeightDecay: 0.1},
		optim.SGD{LR: 0.1, Momentum: 0.9, Nesterov: true},
		// A large Eps keeps Adam from magnifying the rounding of a gradient near zero.
		optim.Adam{LR: 0.01, Beta1: 0.9, Beta2: 0.99, Eps: 0.01, WeightDecay: 0.1},
		optim.AdamW{LR: 0.01, Beta1: 0.9, Beta2: 0.99, Eps: 0.01, WeightDecay: 0.1},
		optim.SGD{LR: 0.1, Momentum: 0.9, Dampening: 0.5, Maximize: true},
		optim.Adam{LR: 0.01, Beta1: 0.9, Beta2: 0.5, Eps: 0.01, AMSGrad: true},
		optim.Custom{Name: "average", LR: 0.1, States: 1, Update: func(p optim.Piece) {
			for i, g := range p.Grad {
				p.State[0][i] += g
				p.Weights[i] -= float32(p.LR) * p.State[0][i] / float32(p.Step+(p.Offset+i)%3)
			}
		}},
	})
	s := &script{
		Ranks:     rapid.IntRange(1, 4).Draw(t, "ranks"),
		Stage:     zero.Stage(rapid.IntRange(1, 3).Draw(t, "stage")),
		Rules:     [2]optim.Rule{rules.Draw(t, "rule"), rules.Draw(t, "other rule")},
		ClipBy:    rapid.SampledFrom([]string{"", "norm", "max", "value"}).Draw(t, "clip"),
		Scale:     rapid.SampledFrom([]float64{1, 128}).Draw(t, "scale"),
		Counted:   rapid.Bool().Draw(t, "counted"),
		Divergent: rapid.Bool().Draw(t, "divergent"),
		Keeps:     rapid.IntRange(0, 2).Draw(t, "keeps") == 2,
	}
	for i := range rapid.IntRange(1, 6).Draw(t, "params") {
		s.Params = append(s.Params, shape{
			Rows:      rapid.SampledFrom([]int{45, 16, 3, 1, 0}).Draw(t, "rows"),
			Width:     rapid.SampledFrom([]int{37, 300, 128, 1}).Draw(t, "width"),
			Frozen:    i > 0 && rapid.IntRange(0, 4).Draw(t, "frozen") == 4,
			Rule:      rapid.IntRange(0, 1).Draw(t, "group"),
			Precision: rapid.SampledFrom(floatTypes).Draw(t, "precision"),
		})
	}
	kinds := []string{
		"backward", "step", "backward", "backward", "step", "zero grad",
		"norm", "read grad", "write grad", "write master", "write weights", "perturb", "read alone",
	}
	for range rapid.IntRange(4, 16).Draw(t, "ops") {
		o := s.drawOp(t, rapid.SampledFrom(kinds).Draw(t, "kind"))
		if o.Kind == "write grad" && s.Counted { // it would be a mean, with nothing counted before it
			counting := s.drawOp(t, "backward")
			counting.Counts[0]++
			s.Ops = append(s.Ops, counting)
		}
		s.Ops = append(s.Ops, o)
	}
	s.Ops = append(s.Ops, s.drawOp(t, "backward"), s.drawOp(t, "step"))
	return s
}

func (s *script) count(kind string) (n int) {
	for _, o := range s.Ops {
		if o.Kind == kind {
			n++
		}
	}
	return n
}

func (s *script) drawOp(t *rapid.T, kind string) op {
	o := op{Kind: kind, Rank: rapid.IntRange(0, s.Ranks-1).Draw(t, "rank")}
	if kind != "backward" {
		o.Target = s.drawRegion(t, kind == "write master" || kind == "write weights" || kind == "read alone")
		return o
	}
	var adds []region
	for rank := range s.Ranks {
		if rank == 0 || s.Divergent {
			adds = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) region { return s.drawRegion(t, false) }), 0, 8).Draw(t, "adds")
		}
		o.Adds = append(o.Adds, append([]region(nil), adds...))
		for i := range adds {
			o.Adds[rank][i].Seed += uint64(rank)
			o.Adds[rank][i].Poison = rapid.IntRange(0, 150).Draw(t, "poison") == 77
		}
		o.Counts = append(o.Counts, rapid.IntRange(0, 5).Draw(t, "count"))
	}
	return o
}

func (s *script) drawRegion(t *rapid.T, frozenToo bool) region {
	r := region{
		Param:  rapid.IntRange(0, len(s.Params)-1).Draw(t, "param"),
		Seed:   rapid.Uint64().Draw(t, "seed"),
		DType:  rapid.SampledFrom(floatTypes).Draw(t, "type"),
		Borrow: rapid.Bool().Draw(t, "borrow"),
	}
	if s.Params[r.Param].Frozen && !frozenToo {
		r.Param = 0
	}
	if r.Hi = s.Params[r.Param].Rows; rapid.IntRange(0, 2).Draw(t, "by rows") == 2 {
		r.Lo = rapid.IntRange(0, r.Hi).Draw(t, "lo")
		r.Hi = rapid.IntRange(r.Lo, r.Hi).Draw(t, "hi")
	}
	return r
}

// values returns a region's values, times factor. They are exact in its type.
func (s *script) values(r region, factor float64) []float32 {
	random := rand.New(rand.NewPCG(r.Seed, 0))
	values := make([]float32, (r.Hi-r.Lo)*s.Params[r.Param].Width)
	for i := range values {
		values[i] = float32((random.Float64()*2 - 1) * factor)
	}
	if r.Poison && len(values) > 0 {
		values[random.IntN(len(values))] = float32(math.Inf(1))
	}
	return rounded(values, r.DType)
}

func (s *script) initial(param int) []float32 {
	return s.values(region{Param: param, Hi: s.Params[param].Rows, Seed: uint64(param), DType: device.Float32}, 1)
}

func paramName(i int) string { return fmt.Sprint("p", i) }

func typed(values []float32, t device.DType) device.Buffer {
	b := device.Bytes(make([]byte, len(values)*t.Size())).As(t)
	must(b.WriteFloats(values))
	return b
}

func rounded(values []float32, t device.DType) []float32 {
	back := make([]float32, len(values))
	must(typed(values, t).ReadFloats(back))
	return back
}

// must stops a rank, whose panic comm.Run reports.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func got[T any](value T, err error) T {
	must(err)
	return value
}
