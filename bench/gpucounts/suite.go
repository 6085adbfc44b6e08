package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/device/cuda"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/ops"
)

// A suite is the jobs that are counted. The targets are the same at any size.
type suite struct {
	gpt2, llama tuning
	resNet      classifying
	heads       int // of Llama's queries, in all its layers
}

func (s suite) count(ctx context.Context) (rows []row, _ error) {
	counter, err := gputest.NewCounter()
	if err != nil {
		return nil, err
	}
	s.llama.precision = device.BFloat16
	attention, err := s.attention(ctx, counter)
	if err != nil {
		return nil, err
	}

	counter.SkipWork(true)
	defer counter.SkipWork(false)
	offloaded, fewTokens := s.gpt2, s.llama
	offloaded.deviceMemory, fewTokens.vocab = sizing.Minimum, 100
	steps := make([]step, 5)
	for i, job := range []func(context.Context, *gputest.Counter) (step, error){offloaded.count, s.gpt2.count, s.resNet.count, s.llama.count, fewTokens.count} {
		if steps[i], err = job(ctx, counter); err != nil {
			return nil, err
		}
	}
	least, gpt2, resNet, llama, lookups := steps[0], steps[1], steps[2], steps[3], steps[4]

	const otherLookups = 2 // of the rotary angles, and of the rows that have labels
	return []row{
		{
			fmt.Sprintf("%v, `--device-memory min` (%s): bytes down", s.gpt2, humanize.IBytes(uint64(least.Budget.Device))),
			least.Counts[gputest.BytesDown], 1.1 * float64(least.Engine.Gradients), "B",
		},
		{"the same: bytes up", least.Counts[gputest.BytesUp], 1.1 * 2 * float64(least.Engine.Weights), "B"},
		{"the same: waits of the host", least.Counts[gputest.Waits], 9, ""},
		{"the same: host memory registered or unregistered", least.Counts[gputest.Registrations], 0, ""},
		{fmt.Sprintf("%v, with no cap: launches", s.gpt2), gpt2.Counts[gputest.Launches], 799, ""},
		{s.resNet.architecture + " on one rank, with no attack: waits of the host", resNet.Counts[gputest.Waits], 4, ""},
		{fmt.Sprintf("%v, bfloat16: launches", s.llama), llama.Counts[gputest.Launches], 2999, ""},
		{"the same: cuBLAS's products in float32", llama.Counts[gputest.Float32FLOP], 0, "FLOP"},
		{"the same: attention's launches in float32", llama.launchesOf("attendFloat32", "queryGradsFloat32", "keyGradsFloat32"), 0, ""},
		attention,
		{"the same, with every token in one tile: the embedding's lookups", lookups.launchesOf("gatherRows") - otherLookups, 1, ""},
	}, nil
}

// attention has the stand-in carry out one head of Llama's, since only then does it see what a kernel multiplies.
func (s suite) attention(ctx context.Context, counter *gputest.Counter) (_ row, err error) {
	const dim, tile, products = 64, 64, 2 + 7 // forward and backward
	gpu, err := cuda.Open(0)
	if err != nil {
		return row{}, err
	}
	defer func() { err = errors.Join(err, gpu.Close()) }()
	tape := ops.NewTape(ctx, ops.Options{Device: gpu.Device()})
	defer tape.Close()
	qkv := tape.Full(s.llama.precision, 1, 1, s.llama.seq, 3, 1, dim).Watch()
	if _, err := qkv.PackedAttention(ops.AttentionOptions{Causal: true}).Sum().Backward(ops.BackwardOptions{Inputs: []*ops.Tensor{qkv}}); err != nil {
		return row{}, err
	}
	if err := gpu.Device().Wait(); err != nil {
		return row{}, err
	}
	counts, err := counter.Take()
	if err == nil && counts[gputest.HalfFLOP] == 0 {
		err = errors.New("attention made no product in 16 bits")
	}
	heads, unmasked := float64(s.llama.batch*s.heads), float64(s.llama.seq*(s.llama.seq+tile)/2)
	return row{"the same: attention's products, in bfloat16", heads * counts[gputest.HalfFLOP], heads * products * 2 * dim * unmasked, "FLOP"}, err
}
