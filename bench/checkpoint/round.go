package main

import (
	"context"
	"path/filepath"
	"time"

	"github.com/zeroshard/zeroshard/bench/internal/disk"
	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/zero"
)

// A round is one save and one load, and what the disk took just after for as many bytes.
type round struct {
	bytes      int64 // of the checkpoint
	save, load transfer
	disk       disk.Times
}

// A transfer is a save or a load.
type transfer struct {
	seconds float64
	swapped int64 // read from and written to the swap file meanwhile
}

func timeRound(ctx context.Context, engine *zero.Engine, pool *offload.Pool, dir string) (r round, err error) {
	folder := checkpoint.Folder{Path: filepath.Join(dir, "checkpoint")}
	timed := func(move func(context.Context, string) error) (transfer, error) {
		before, start := pool.Stats().Disk, time.Now()
		err := move(ctx, folder.Path)
		after := pool.Stats().Disk
		return transfer{time.Since(start).Seconds(), after.In + after.Out - before.In - before.Out}, err
	}
	if err := step(ctx, engine); err != nil {
		return r, err
	}
	if r.save, err = timed(engine.Save); err != nil {
		return r, err
	}
	saved, err := folder.Open()
	if err != nil {
		return r, err
	}
	r.bytes = saved.Bytes()
	saved.Close()
	if r.load, err = timed(engine.Load); err != nil {
		return r, err
	}
	r.disk, err = disk.Time(dir, r.bytes)
	return r, err
}

// step leaves the state where training does, and with values that no disk can compress.
func step(ctx context.Context, engine *zero.Engine) error {
	err := engine.Backward(ctx, func(pass *zero.Pass) error {
		for _, p := range engine.Params() {
			for i, slab := range p.Slabs() {
				loan, err := pass.Borrow(slab)
				if err != nil {
					return err
				}
				grad, _ := loan.Buffer().HostFloats()
				random.New(uint64(i), p.Name()).Uniform(grad, 0, -1, 1)
				if err := loan.Commit(); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if _, err := engine.Step(ctx); err != nil {
		return err
	}
	return engine.Wait(ctx)
}
