package ops_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/ops"
)

func TestMarginCrossEntropyFailsOnAllRanksForAFaultOnOne(t *testing.T) {
	for want, spoil := range map[string]func(r *faceRank){
		"sample 1 of rank 1 has label 25, whose centre is on 0 ranks": func(r *faceRank) { r.labels[1] = 25 },
		"sample 0 of rank 1 has label -1, whose centre is on 0 ranks": func(r *faceRank) { r.labels[0] = -1 },
		"sample 2 of rank 0 has label 30, whose centre is on 2 ranks": func(r *faceRank) { r.classes[0] = 30 },
		"embeddings [2 3] and labels [1] are not":                     func(r *faceRank) { r.labels = r.labels[:1] },
		"embeddings [6] and labels [2] are not":                       func(r *faceRank) { r.x = r.x.Reshape(-1) },
		"but rank 1 has width 6":                                      func(r *faceRank) { r.x, r.labels = r.x.Reshape(1, 6), r.labels[:1] },
		"but rank 1 has width 3 and margin {Scale:64 Angle:0 ":        func(r *faceRank) { r.margin = ops.Margin{} },
		"Angle is 28.6, but must be from 0 to π/2, in radians":        func(r *faceRank) { r.margin.Angle = 28.6 },
		"Scale is NaN":                              func(r *faceRank) { r.margin.Scale = nan },
		"Cosine is -0.4":                            func(r *faceRank) { r.margin.Cosine = -0.4 },
		"tile 0 of the centres is [9 1]":            func(r *faceRank) { r.weights[0].Shape = []int{9, 1} },
		"there are 3 centres for 2 classes":         func(r *faceRank) { r.classes = r.classes[:2] },
		"class 50 follows class 60":                 func(r *faceRank) { slices.Reverse(r.classes) },
		"the embeddings of rank 0, but not of rank": func(r *faceRank) { r.x = r.x.Detach() },
		"an earlier fault":                          func(r *faceRank) { r.x = r.tape.Fail(errors.New("an earlier fault")) },
		"a disk fault":                              func(r *faceRank) { r.keeper.refuse = func() error { return errors.New("a disk fault") } },
	} {
		newFaceTask(ops.Margin{Angle: 0.5}).run(t, faceSplits[2], devicetest.CPU(t), device.Float32, func(r *faceRank) {
			if r.group.Rank() == 1 {
				spoil(r)
			}
			r.loss()
			assert.ErrorContains(t, r.tape.Err(), want)
		})
	}
	newFaceTask(ops.Margin{}).run(t, faceSplit{[]int{2, 3}, [][]int{nil, {7}}}, devicetest.CPU(t), device.Float32, func(r *faceRank) {
		r.x = r.x.Detach()
		r.loss()
		assert.ErrorContains(t, r.tape.Err(), "a rank with no classes must give a weight of no rows")
	})
}

func TestMarginCrossEntropySurvivesEachFailedAllocation(t *testing.T) {
	f, on := newFaceTask(ops.Margin{Angle: 0.5}), devicetest.CPU(t)
	for allowed, enough := 0, false; !enough; allowed++ {
		errs := make([]error, 2)
		f.run(t, faceSplits[2], on, device.Float32, func(r *faceRank) {
			left, values := allowed, floats(t, r.x)
			r.tape = ops.NewTape(t.Context(), ops.Options{Device: on, Allocator: ops.Allocator{Free: on.Free,
				Alloc: func(dtype device.DType, n int) (device.Buffer, error) {
					if left -= r.group.Rank(); left < 0 {
						return device.Buffer{}, fmt.Errorf("allocation %d is refused", allowed)
					}
					return on.Alloc(dtype, n)
				},
			}})
			defer r.tape.Close()
			r.x = array{r.x.Shape(), values}.on(r.tape).Watch()
			r.loss()
			errs[r.group.Rank()] = r.tape.Err()
		})
		if enough = errs[0] == nil; enough { // only the result itself is made after the last meeting
			require.Greater(t, allowed, 10)
		} else {
			require.ErrorContains(t, errs[0], "rank 1")
			require.ErrorContains(t, errs[0], "is refused")
		}
		require.ErrorContains(t, errs[1], "is refused")
	}
}
