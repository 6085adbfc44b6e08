package checkpoint_test

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
)

var floatTypes = []device.DType{device.Float32, device.BFloat16, device.Float16}

// drawJob cuts the planes anywhere, and deals the cuts to the ranks in any order.
func drawJob(t *rapid.T) *job {
	params := make([]checkpoint.Param, rapid.IntRange(1, 4).Draw(t, "parameters"))
	for i := range params {
		params[i] = checkpoint.Param{
			Name:  fmt.Sprint(rapid.String().Draw(t, "name"), i),
			Shape: rapid.SliceOfN(rapid.IntRange(0, 12), 0, 3).Draw(t, "shape"),
			Kind:  rapid.SampledFrom([]string{"dense", "sparse", "buffer"}).Draw(t, "kind"),
			DType: rapid.SampledFrom(floatTypes).Draw(t, "type"),
			State: rapid.SampledFrom([][]string{nil, {"own"}, {"exp_avg", "exp_avg_sq"}}).Draw(t, "state"),
		}
	}
	j := newJob(1, 1, params...)
	var cuts []span
	for _, s := range j.shards[0] {
		edges := append(rapid.SliceOfN(rapid.IntRange(0, s.Hi), 0, 5).Draw(t, "edges"), s.Hi)
		slices.Sort(edges)
		for _, s.Hi = range edges {
			cuts, s.Lo = append(cuts, s), s.Hi
		}
	}
	j.shards = make([][]span, rapid.IntRange(1, 9).Draw(t, "ranks"))
	for _, s := range rapid.Permutation(cuts).Draw(t, "order") {
		rank := rapid.IntRange(0, len(j.shards)-1).Draw(t, "rank")
		j.shards[rank] = append(j.shards[rank], s)
	}
	return j
}

func (j *job) drawSpan(t *rapid.T) (s span) {
	s.Param = rapid.IntRange(0, len(j.Params)-1).Draw(t, "parameter")
	s.Plane = rapid.IntRange(0, len(j.Params[s.Param].State)).Draw(t, "plane")
	s.Lo = rapid.IntRange(0, j.Params[s.Param].Len()).Draw(t, "lo")
	s.Hi = rapid.IntRange(s.Lo, j.Params[s.Param].Len()).Draw(t, "hi")
	return s
}

// requireNext takes the next values on a device, and compares them with want as device.Buffer rounds it.
func requireNext(t require.TestingT, stream *checkpoint.Stream, on device.Device, dtype device.DType, want []float32) {
	dst, err := on.Alloc(dtype, len(want))
	require.NoError(t, err)
	defer on.Free(dst)
	require.NoError(t, stream.Next(dst))
	rounded := hostBuffer(dtype, len(want))
	require.NoError(t, rounded.WriteFloats(want))
	same := func(a, b float32) bool {
		return math.Float32bits(a) == math.Float32bits(b) || math.IsNaN(float64(a)) && math.IsNaN(float64(b))
	}
	require.True(t, slices.EqualFunc(floatsOf(t, rounded), floatsOf(t, dst), same))
}

func floatsOf(t require.TestingT, b device.Buffer) []float32 {
	values := make([]float32, b.Len())
	require.NoError(t, b.ReadFloats(values))
	return values
}

func TestAnyCutsGiveAnySpans(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		j := drawJob(t)
		if rapid.Bool().Draw(t, "opaque") {
			j.device = devicetest.Opaque(t)
		}
		disk := saved(t, j)
		c := open(t, on(disk))
		require.Equal(t, j.Manifest, c.Manifest)
		require.NoError(t, c.Verify(t.Context(), nil))
		require.NoError(t, j.load(c))

		spans, first := rapid.SliceOfN(rapid.Custom(j.drawSpan), 0, 20).Draw(t, "spans"), rapid.IntRange(0, 20).Draw(t, "first file")
		require.NoError(t, j.read(c, spans, first))

		var want []float32
		for _, s := range spans {
			want = append(want, floatsOf(t, j.values(s))...)
		}
		stream, err := c.Read(spans, first)
		require.NoError(t, err)
		defer stream.Close()
		for len(want) > 0 {
			n := rapid.IntRange(1, len(want)).Draw(t, "taken")
			requireNext(t, stream, j.device, rapid.SampledFrom(floatTypes).Draw(t, "as"), want[:n])
			want = want[n:]
		}
		require.ErrorContains(t, stream.Next(hostBuffer(device.Float32, 1)), "more values were asked for")
	})
}

func TestPlanesLargerThanTheBuffersOnTheSystemsDisk(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		const n = checkpoint.Memory/4 + 12345
		j := newJob(1, 1, dense("small", 3), dense("large", n))
		j.device = on
		f := checkpoint.Folder{Path: filepath.Join(t.TempDir(), "new", "checkpoint")}
		require.NoError(t, j.save(f))
		require.Same(t, j, whichOf(t, f, j))

		c, part := open(t, f), span{1, 0, 200_001, 600_000}
		stream, err := c.Read([]span{part}, 0)
		require.NoError(t, err)
		defer stream.Close()
		requireNext(t, stream, on, device.BFloat16, floatsOf(t, j.values(part)))

		var done []int64
		require.NoError(t, c.Verify(t.Context(), func(n, total int64) {
			done = append(done, n)
			assert.Equal(t, c.Bytes(), total)
		}))
		assert.IsIncreasing(t, done)
		assert.Equal(t, c.Bytes(), done[len(done)-1])
	})
}
