package vision

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// A trial does what measure does in scripts/vision_reference.py.
type trial struct {
	evaluation, training []int // the shapes of the batches
	cuts                 []int // where the training batch is cut between ranks
	level                int
	precision            device.DType
	on                   device.Device
	out                  string // a folder for the trained model, if it is wanted
}

type findings map[string][]float32

// attacks names the gradients that rank 0's attacks followed.
const attacks = "attack gradients"

// run returns the findings of all ranks together. Only rank 0 evaluates.
func (tr trial) run(t *testing.T, m *Model) findings {
	t.Helper()
	pool, err := offload.NewPool(offload.Budget{On: tr.on})
	require.NoError(t, err)
	defer pool.Close()
	edges := slices.Concat([]int{0}, tr.cuts, tr.training[:1])
	each := make([]findings, len(edges)-1)
	require.NoError(t, comm.Run(t.Context(), len(each), func(ctx context.Context, group comm.Group) error {
		engine, err := zero.New(ctx, group, m.Specs, zero.Config{Rule: optim.NewAdamW(1e-4), Clip: clip.ByNorm(1), Precision: tr.precision, Memory: pool})
		if err != nil {
			return err
		}
		defer engine.Abort()
		r := &rank{trial: tr, config: m.Config, lo: edges[group.Rank()], hi: edges[group.Rank()+1], found: findings{}}
		each[group.Rank()] = r.found
		if r.model, err = nn.Bind(engine, m.Config.Layer(tr.level)); err != nil {
			return err
		}
		if err := r.measure(ctx, group.Rank() == 0); err != nil {
			return err
		}
		return engine.Close(ctx)
	}))
	all := each[0]
	for _, other := range each[1:] {
		for _, name := range []string{"training logits", "training gradient"} {
			all[name] = append(all[name], other[name]...)
		}
		for i, loss := range other["losses"] {
			all["losses"][i] += loss
		}
	}
	return all
}

type rank struct {
	trial
	config Config
	model  *nn.Model
	lo, hi int // its part of each training batch
	found  findings
}

func (r *rank) measure(ctx context.Context, leads bool) (err error) {
	if leads {
		r.found["evaluation logits"], r.found["evaluation gradient"], _, err = r.pass(ctx, nn.Evaluation, images("evaluation", r.evaluation), r.evaluation, false)
		if err != nil {
			return err
		}
	}
	r.found["training logits"], r.found["training gradient"], _, err = r.pass(ctx, nn.Training, images("training", r.training), r.training, false)
	for step := 0; step < 3 && err == nil; step++ {
		err = r.step(ctx, step)
	}
	if err != nil || !leads {
		return err
	}
	for _, param := range r.model.Engine().Params() {
		if kind := param.Name()[strings.LastIndex(param.Name(), ".")+1:]; kind != "weight" && kind != "bias" {
			values := make([]float32, param.Len())
			err = cmp.Or(err, param.ReadMaster(ctx, values))
			r.found[kind] = append(r.found[kind], values...)
		}
	}
	if err == nil && r.out != "" {
		err = export(ctx, r.out, r.config, r.model.Engine())
	}
	return err
}

func (r *rank) step(ctx context.Context, step int) error {
	const eps, alpha = 8.0 / 255, 10.0 / 255
	clean := images(fmt.Sprint("step ", step), r.training)
	delta, x, name := make([]float32, len(clean)), make([]float32, len(clean)), fmt.Sprint("delta ", step)
	for i := range x {
		delta[i] = eps * float32(noise(name, i))
		x[i] = min(max(clean[i]+delta[i], 0), 1)
	}
	_, gradient, _, err := r.pass(ctx, nn.Training, x, r.training, false)
	if err != nil {
		return err
	}
	r.found[attacks] = append(r.found[attacks], gradient...)
	for j, g := range gradient {
		i := r.lo*elements(r.training[1:]) + j
		x[i] = min(max(clean[i]+min(max(delta[i]+alpha*float32(cmp.Compare(g, 0)), -eps), eps), 0), 1)
	}
	_, _, loss, err := r.pass(ctx, nn.Training, x, r.training, true)
	if err != nil {
		return err
	}
	result, err := r.model.Engine().Step(ctx)
	r.found["losses"] = append(r.found["losses"], float32(loss/float64(r.training[0])))
	r.found["norms"] = append(r.found["norms"], float32(result.GradNorm))
	return err
}

// pass runs forward and backward on a batch: in training, on the rank's part of it.
func (r *rank) pass(ctx context.Context, mode nn.Mode, batch []float32, shape []int, learns bool) (logits, gradient []float32, loss float64, err error) {
	lo, hi, size := r.lo, r.hi, elements(shape[1:])
	if mode == nn.Evaluation {
		lo, hi = 0, shape[0]
	}
	labels := make([]int32, hi-lo)
	for i := range labels {
		labels[i] = int32((lo + i) * 37 % r.config.Classes)
	}
	tape := ops.NewTape(ctx, ops.Options{Device: r.on})
	defer tape.Close()
	x := tape.Tensor(device.Floats(batch[lo*size:hi*size]), append([]int{hi - lo}, shape[1:]...)...).Watch()
	y := r.model.In(mode).Forward(x)
	sum := y.CrossEntropy(labels).Sum()
	options := nn.BackwardOptions{Inputs: []*ops.Tensor{x}, InputsOnly: !learns}
	if learns {
		options.Count = new(len(labels))
	}
	grads, err := r.model.Backward(sum, options)
	if err != nil {
		return nil, nil, 0, err
	}
	logits, _ = y.Floats() // Errors stay on the tape.
	gradient, _ = grads[0].Floats()
	loss, err = sum.Item()
	return logits, gradient, loss, err
}

// assertMatches holds findings against PyTorch's in float64. Two computations in float32 round independently, so ours
// may be a few times as far from those as PyTorch's own are, and no further.
func assertMatches(t *testing.T, answers map[string][]float32, found findings) {
	t.Helper()
	const times, ulp = 4, 1.0 / (1 << 23)
	if answers[attacks] == nil { // Fixtures have no room for them.
		delete(found, attacks)
	}
	require.Len(t, answers, 2*len(found))
	for _, name := range slices.Sorted(maps.Keys(found)) {
		require.Len(t, found[name], len(answers[name]), name)
		ours, theirs := distance(answers[name], found[name]), float64(answers[name+" error"][0])
		t.Logf("%-20s ours %.1e, PyTorch's %.1e", name, ours, theirs)
		assert.LessOrEqual(t, ours, times*max(theirs, ulp), name)
	}
}
