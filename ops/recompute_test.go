package ops_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/trace"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/ops"
)

const blockRows, blockWidth, blockHidden = 50, 4, 16

// block is a residual block like a transformer's.
func block(k *keeper, name string, x *ops.Tensor) *ops.Tensor {
	weight := func(part string, shape ...int) *ops.Tensor {
		return x.Tape().Weight(k.weight(name+part, device.Float32, noise(len(name+part), shape...)))
	}
	y := x.GroupNorm(1, weight(".norm", blockWidth), nil, ops.GroupNormOptions{})
	then := func(next *ops.Tensor) { y.Free(); y = next }
	then(y.LinearT(weight(".up", blockWidth, blockHidden), nil))
	then(y.ReLU())
	then(y.Linear(weight(".down", blockWidth, blockHidden), nil))
	then(y.Dropout(0.25, 7))
	then(y.Add(x))
	return y
}

// blocks returns the loss of n blocks, each run through wrap.
func blocks(tape *ops.Tape, k *keeper, n int, wrap func(func() *ops.Tensor) *ops.Tensor) *ops.Tensor {
	x := noise(0, blockRows, blockWidth).on(tape)
	for i := range n {
		y := wrap(func() *ops.Tensor { return block(k, fmt.Sprint(i), x) })
		x.Free()
		x = y
	}
	defer x.Free()
	return x.Sum()
}

func direct(f func() *ops.Tensor) *ops.Tensor { return f() }

func TestRecomputeKeepsOnlyTheBlocksInputsAndStates(t *testing.T) {
	const n, narrow, wide, stats = 6, 4 * blockRows * blockWidth, 4 * blockRows * blockHidden, 4 * 2 * blockRows
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		plain := newKeeper(t, on)
		backward(t, blocks(newTape(t, ops.Options{Device: on}), plain, n, direct), ops.BackwardOptions{Sinks: plain.sinks})

		m, k := &meter{on: on}, newKeeper(t, on)
		tape := newTape(t, m.options())
		loss := blocks(tape, k, n, tape.Recompute)
		kept := n*(narrow+stats) + 4
		assert.Equal(t, kept, m.live)

		backward(t, loss, ops.BackwardOptions{Sinks: k.sinks})
		assert.Equal(t, plain.grads, k.grads)
		assert.Equal(t, plain.arrivals, k.arrivals)
		assert.Equal(t, 1, k.mostHeld)
		assert.Equal(t, kept+3*narrow+2*wide, m.peak, "at the second product: its input, its two gradients, the norm's result and the residual's gradient")
		assert.Equal(t, 4, m.live)
	})
}

func TestTheTraceShowsThatOnlyWhatARuleReadsIsRecomputed(t *testing.T) {
	var file bytes.Buffer
	recorder, k := trace.New(&file), newKeeper(t, device.CPU())
	tape := ops.NewTape(trace.With(t.Context(), recorder.Track("rank 0")), ops.Options{})
	defer tape.Close()
	backward(t, blocks(tape, k, 1, tape.Recompute), ops.BackwardOptions{Sinks: k.sinks})
	require.NoError(t, recorder.Close())

	var parsed struct{ TraceEvents []struct{ Cat, Name string } }
	require.NoError(t, json.Unmarshal(file.Bytes(), &parsed))
	var names []string
	for _, event := range parsed.TraceEvents {
		if event.Cat == trace.Compute {
			names = append(names, event.Name)
		}
	}
	assert.Equal(t, []string{
		"tensor", "group norm", "linear", "relu", "linear", "dropout", "add", "sum",
		"full", "sum backward", "dropout backward", "group norm recomputed", "linear recomputed", "relu recomputed",
		"linear backward", "linear backward", "relu backward", "linear backward", "linear backward", "group norm backward",
	}, names)
}

func TestRecomputeWithNoGradKeepsNothing(t *testing.T) {
	m := &meter{}
	options := m.options()
	options.NoGrad = true
	tape := newTape(t, options)
	loss := blocks(tape, newKeeper(t, device.CPU()), 3, tape.Recompute)
	require.NoError(t, loss.Tape().Err())
	assert.Equal(t, 4, m.live)
}

func TestAHookTakesTheBlocksInputsAndNothingRecomputed(t *testing.T) {
	const n = 3
	s, k := newShelf(t), newKeeper(t, device.CPU())
	tape := newTape(t, ops.Options{SaveHook: s.hook()})
	backward(t, blocks(tape, k, n, tape.Recompute), ops.BackwardOptions{Sinks: k.sinks})
	assert.Equal(t, 2*n, s.packs, "an input and a state for each block")
}

func TestAFailedRecomputationIsReportedAndLeaksNothing(t *testing.T) {
	on := devicetest.CPU(t)
	tape, k := newTape(t, ops.Options{Device: on}), newKeeper(t, on)
	loss := blocks(tape, k, 2, tape.Recompute)
	k.refuse = func() error { return assert.AnError }
	_, err := loss.Backward(ops.BackwardOptions{Sinks: k.sinks})
	require.ErrorIs(t, err, assert.AnError)
	assert.ErrorContains(t, err, `backward: linear: recomputing group norm: leasing weight "1.norm"`)
}

// A program draws operators, frees and nested segments. It does the same whatever its wrap is.
type program struct {
	draws   []int
	tensors tensors
	weight  *ops.Tensor
	wrap    func(func() *ops.Tensor) *ops.Tensor
}

func (p *program) draw(n int) int {
	if len(p.draws) == 0 {
		return 0
	}
	d := p.draws[0]
	p.draws = p.draws[1:]
	return d % n
}

func (p *program) run() *ops.Tensor {
	for {
		x, i := p.tensors[len(p.tensors)-1], p.draw(len(p.tensors))
		var y *ops.Tensor
		switch other := p.tensors[i]; p.draw(12) {
		case 0:
			return x
		case 1, 2:
			p.wrap(p.run)
			continue
		case 3:
			y = x.Mul(other)
		case 4:
			y = x.Add(other)
		case 5:
			y = x.LinearT(p.weight, nil)
		case 6:
			y = p.weight.Linear(x, nil)
		case 7:
			y = x.GroupNorm(1, nil, nil, ops.GroupNormOptions{Eps: 1})
		case 8:
			y = x.TakeRows([]int32{2, 0, 2})
		case 9:
			y = x.Reshape(3, 3)
		default:
			y = x.Dropout(0.125, uint64(i))
		}
		if p.tensors = append(p.tensors, y); p.draw(4) > 0 {
			p.tensors[i].Free()
			p.tensors = append(p.tensors[:i], p.tensors[i+1:]...)
		}
	}
}

func TestRecomputeNeverChangesTheBits(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		draws := rapid.SliceOfN(rapid.IntRange(0, 1000), 30, 120).Draw(rt, "draws")
		run := func(recompute, hooked bool) string {
			m := &meter{on: devicetest.Opaque(rt)}
			options, k := m.options(), newKeeper(t, m.on)
			if hooked {
				options.SaveHook = newShelf(t).hook()
			}
			tape := ops.NewTape(t.Context(), options)
			defer tape.Close()
			x := noise(0, 3, 3).on(tape).Watch()
			p := &program{draws, tensors{x.Scale(1)}, tape.Weight(k.weight("w", device.Float32, noise(1, 3, 3))), direct}
			if recompute {
				p.wrap = tape.Recompute
			}
			for len(p.draws) > 0 {
				p.wrap(p.run)
			}
			loss := p.tensors[len(p.tensors)-1].Sum()
			for _, y := range p.tensors {
				y.Free()
			}
			var grads [][]float32
			for _, retain := range []bool{true, false} {
				grads = append(grads, floats(t, backward(t, loss, ops.BackwardOptions{Inputs: tensors{x}, Sinks: k.sinks, Retain: retain})[0]))
			}
			require.LessOrEqual(rt, k.mostHeld, 1)
			return fmt.Sprintf("%x %x", grads, k.grads)
		}
		want := run(false, false)
		assert.Equal(rt, want, run(true, false))
		assert.Equal(rt, want, run(true, true))
	})
}
