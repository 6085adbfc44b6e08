package zero_test

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// uneven returns values of many sizes, which every processor computes alike.
func uneven(n, seed int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32((i*37+seed*11)%201-100) / float32(int(64)<<(i*seed%7))
	}
	return values
}

// through returns what is left of values that are kept in a type.
func through(dtype device.DType, values []float32) []float32 {
	kept, left := encode(dtype, values), make([]float32, len(values))
	must(kept.ReadFloats(left))
	return left
}

func encode(dtype device.DType, values []float32) device.Buffer {
	kept := device.Bytes(make([]byte, dtype.Bytes(len(values)))).As(dtype).Slice(0, len(values))
	must(kept.WriteFloats(values))
	return kept
}

// sourced returns the spec of frozen weights in bfloat16, and their bytes.
func sourced(name string, rows, row int) (zero.Spec, []byte) {
	data, _ := encode(device.BFloat16, uneven(rows*row, len(name))).HostBytes()
	source := zero.Source{Name: name + ".file", DType: device.BFloat16, Data: bytes.NewReader(data)}
	return zero.Spec{Name: name, Shape: []int{rows, row}, Frozen: true, Source: source}, data
}

func TestFrozenWeightsAreKeptInTheirEncoding(t *testing.T) {
	const rows, row = 31, 100
	everywhere(t, func(r *rank) {
		plain, _ := sourced("a", rows, row)
		narrowed, quantised, drawn := plain, plain, vector("d", uneven(rows*row, 1)...)
		narrowed.Name, narrowed.Precision = "b", device.Float16
		quantised.Name, quantised.Encoding = "c", device.NF4
		drawn.Shape, drawn.Frozen, drawn.Encoding = plain.Shape, true, device.NF4
		r.start(zero.Config{}, plain, narrowed, quantised, drawn)
		r.spill()
		for i, dtype := range []device.DType{device.BFloat16, device.Float16, device.NF4, device.NF4} {
			p, want := r.Params()[i], through(dtype, uneven(rows*row, 1))
			require.Equal(r.t, dtype, p.Encoding())
			assert.Equal(r.t, want, r.read(p), p.Name())
			for _, rows := range [][2]int{{0, 1}, {1, 2}, {3, 27}, {30, 31}} {
				part := p.Rows(rows[0], rows[1])
				assert.Equal(r.t, want[rows[0]*row:rows[1]*row], r.read(part), p.Name())
				assert.Equal(r.t, want[rows[0]*row:rows[1]*row], r.master(part), p.Name())
			}
		}
		assert.Equal(r.t, device.Float32, r.Param("c").DType())
	})
}

// A rewritable source can be changed while the pool reads ahead in it.
type rewritable struct{ atomic.Pointer[bytes.Reader] }

func (r *rewritable) ReadAt(p []byte, offset int64) (int, error) { return r.Load().ReadAt(p, offset) }

func TestASourceStandsInForTheSwapFile(t *testing.T) {
	require.NoError(t, setup{1, zero.Stage3, "disk"}.run(t, func(r *rank) {
		spec, data := sourced("w", 500, 1000)
		file := new(rewritable)
		file.Store(bytes.NewReader(data))
		spec.Source.Data = file
		r.start(zero.Config{}, spec)
		readAll := func() (all []float32, err error) {
			all = make([]float32, r.w().Len())
			return all, r.w().ReadWeights(r.ctx, all)
		}
		assert.Zero(r.t, r.pool.Stats().Disk.Out, "nothing is read before it is used")
		want := uneven(500_000, 1)
		for range 3 {
			require.True(r.t, slices.Equal(want, got(readAll())))
		}
		assert.Greater(r.t, r.pool.Stats().Disk.Out, int64(2*len(data)))
		assert.Zero(r.t, r.pool.Stats().Disk.In)

		must(r.w().Rows(0, 1).WriteMaster(r.ctx, filled(1000, 7)))
		copy(want, filled(1000, 7))
		for range 3 {
			require.True(r.t, slices.Equal(want, got(readAll())), "what was written outlasts its eviction")
		}

		file.Store(bytes.NewReader(make([]byte, len(data))))
		_, err := readAll()
		assert.ErrorContains(r.t, err, "w.file has changed while its weights were in use")
		r.Abort()
	}))
}

func TestACheckpointMayLeaveWeightsInTheirSource(t *testing.T) {
	dir := t.TempDir()
	base, data := sourced("base", 300, 100)
	written, _ := sourced("written", 2, 3)
	require.NoError(t, setup{2, zero.Stage3, "disk"}.run(t, func(r *rank) {
		r.start(zero.Config{}, vector("w", 1, 2), base, written)
		must(r.Param("written").WriteMaster(r.ctx, filled(6, 5)))
		must(r.Save(r.ctx, dir+"/whole"))
		must(r.SaveWith(r.ctx, dir+"/small", zero.Extra{OmitSources: true}))
	}))
	other, blank := base, zero.Spec{Name: "base", Shape: base.Shape, Frozen: true}
	other.Source.Name, other.Source.Data = "other.file", bytes.NewReader(slices.Concat(data[:50_000], []byte{1}, data[50_001:]))
	everywhere(t, func(r *rank) {
		for _, c := range []struct {
			base         zero.Spec
			dir, refusal string
		}{
			{base, "small", ""},
			{blank, "whole", ""},
			{other, "whole", ""},
			{other, "small", `it was saved with "base" from "base.file", and that in other.file has other values`},
			{blank, "small", `it omits "base", which was in base.file`},
		} {
			r.start(zero.Config{}, vector("w", 0, 0), c.base, written)
			if err := r.Load(r.ctx, dir+"/"+c.dir); c.refusal != "" {
				assert.ErrorContains(r.t, err, c.refusal)
				r.expect(0, 0)
			} else if assert.NoError(r.t, err) {
				r.spill()
				r.expect(1, 2)
				assert.Equal(r.t, filled(6, 5), r.master(r.Param("written")))
				assert.Equal(r.t, uneven(30_000, 4), r.master(r.Param("base")))
			}
			must(r.Close(r.ctx))
		}
	})
}

func TestOnlyFrozenDenseWeightsTakeASourceOrAnEncoding(t *testing.T) {
	good, _ := sourced("w", 2, 2)
	for want, change := range map[string]func(*zero.Spec){
		"frozen dense": func(s *zero.Spec) { s.Frozen = false },
		"has no Data":  func(s *zero.Spec) { s.Source.Data = nil },
		"Source.DType": func(s *zero.Spec) { s.Source.DType = device.NF4 },
		"Encoding is":  func(s *zero.Spec) { s.Encoding = device.Mean8 },
	} {
		require.NoError(t, setup{1, zero.Stage3, "memory"}.run(t, func(r *rank) {
			spec := good
			change(&spec)
			_, err := zero.New(r.ctx, r.group, []zero.Spec{spec}, r.configure(zero.Config{}))
			assert.ErrorContains(r.t, err, want)
		}))
	}
}

// startQuantised makes an engine that uses all that version 2 of the checkpoint format has.
func (r *rank) startQuantised(rule optim.Rule, precision device.DType) {
	base, _ := sourced("base", 3, 5)
	quantised := vector("nf4", uneven(1100, 2)...)
	quantised.Frozen, quantised.Encoding = true, device.NF4
	r.start(zero.Config{Rule: rule, Precision: precision, Clip: clip.ByValue(1)},
		zero.Spec{Name: "w", Shape: []int{25, 100}}, zero.Spec{Name: "scalar"}, zero.Spec{Name: "table", Shape: []int{5, 30}, Kind: zero.Sparse}, base, quantised)
}

// stepsQuantised takes steps whose gradient is the same on any number of ranks, and returns the masters that they reach.
func (r *rank) stepsQuantised(n int) []float32 {
	for range n {
		step := r.Steps()
		must(r.Backward(r.ctx, func(pass *zero.Pass) error {
			for _, p := range []*zero.Param{r.w(), r.Param("scalar"), r.Param("table").Pick([]int{step % 5})} {
				if r.id() == 0 {
					pass.Count(1)
					must(pass.Add(p, device.Floats(uneven(p.Len(), 1+step%3))))
				}
			}
			return nil
		}))
		r.step()
		r.spill()
	}
	return slices.Concat(r.master(r.w()), r.master(r.Param("scalar")), r.master(r.Param("table")), r.master(r.Param("nf4")))
}

func Test8BitMomentsResumeWithTheSameBitsAnywhere(t *testing.T) {
	rule, dir := optim.NewAdamW8bit(0.125), t.TempDir()
	if *newFixture != "" {
		dir = *newFixture
	}
	var want []float32
	require.NoError(t, setup{2, zero.Stage3, "memory"}.run(t, func(r *rank) {
		r.startQuantised(rule, device.Float32)
		r.stepsQuantised(3)
		must(r.SaveWith(r.ctx, dir, zero.Extra{OmitSources: true}))
		if after := r.stepsQuantised(3); r.id() == 0 {
			want = after
		}
	}))
	everywhere(t, func(r *rank) {
		// The fixture was written when version 2 was new, and must never be written again.
		for _, from := range []string{"", dir, "testdata/quantised-v2"} {
			r.startQuantised(rule, floatTypes[(r.ranks+int(r.stage))%len(floatTypes)])
			if from != "" {
				r.load(from)
			}
			assert.Equal(r.t, want, r.stepsQuantised(6-r.Steps()), from)
			must(r.Close(r.ctx))
		}
	})
}

func Test8BitMomentsFollowAdamWAndTradeStateWithIt(t *testing.T) {
	wide := optim.NewAdamW(0.01)
	wide.Maximize = true
	for ranks := 1; ranks <= 3; ranks += 2 {
		dir := t.TempDir()
		require.NoError(t, setup{ranks, zero.Stage3, "disk"}.run(t, func(r *rank) {
			state := func() (m, v []float32) {
				m, v = make([]float32, r.w().Len()), make([]float32, r.w().Len())
				must(r.w().ReadState(r.ctx, m, v))
				return m, v
			}
			restart := func(rule optim.Rule) {
				must(r.Save(r.ctx, dir))
				must(r.Close(r.ctx))
				r.startQuantised(rule, device.Float32)
			}
			r.startQuantised(wide, device.Float32)
			want := r.stepsQuantised(20)
			m, v := state()

			restart(optim.AdamW8bit(wide))
			var moved, off float64
			for i, w := range r.stepsQuantised(20)[:r.w().Len()] {
				moved, off = moved+math.Abs(float64(want[i])), off+math.Abs(float64(w-want[i]))
			}
			assert.Less(r.t, off, 0.05*moved)
			assert.ErrorContains(r.t, r.SetRule("", wide), "keeps its state in float32")

			r.load(dir)
			m8, v8 := state()
			assert.Equal(r.t, through(device.Mean8, m), m8)
			assert.Equal(r.t, through(device.Variance8, v), v8)
			for _, rows := range [][2]int{{0, 3}, {3, 4}, {4, 25}} { // which end within blocks
				part, lo, hi := r.w().Rows(rows[0], rows[1]), 100*rows[0], 100*rows[1]
				must(part.WriteState(r.ctx, 20, m8[lo:hi], v8[lo:hi]))
				read := make([]float32, part.Len())
				must(part.ReadState(r.ctx, nil, read))
				assert.Equal(r.t, v8[lo:hi], read, fmt.Sprint(rows))
			}

			restart(wide)
			r.load(dir)
			m, v = state()
			assert.Equal(r.t, [][]float32{m8, v8}, [][]float32{m, v})
		}))
	}
}
