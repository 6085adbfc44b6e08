package bridge

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/zero"
)

type startArgs struct {
	settings
	weightsAt
	Group, Pool handle
	Params      []param
	Stage       zero.Stage
	LossScale   number // 0 for PyTorch's first
	Dynamic     bool
}

// A param has at most one of Storage, Values and Stored. With none it starts as zeros.
type param struct {
	Name    string
	Shape   []int
	DType   dtype
	Group   *int    // none if it is frozen
	Storage address // where its weights stay
	Values  address // what they start as
	Stored  *string // the tensor of the file that they start as
	NF4     bool    // it is frozen, and kept in that type
}

func (p param) spec(file *safetensors.Folder) (spec zero.Spec, err error) {
	n := safetensors.Elements(p.Shape)
	spec = zero.Spec{Name: p.Name, Shape: p.Shape, Precision: device.DType(p.DType), Frozen: p.Group == nil, Storage: p.Storage.buffer(p.DType, n)}
	if p.Group != nil {
		spec.Group = groupName(*p.Group)
	}
	if p.NF4 {
		spec.Encoding = device.NF4
	}
	switch {
	case p.Stored != nil && spec.Frozen:
		spec.Encoding = cmp.Or(spec.Encoding, spec.Precision) // not the file's type, since a script may write to them
		spec.Source, err = weights.Source(file, *p.Stored, p.Shape)
	case p.Stored != nil:
		spec.Init, err = file.Floats(*p.Stored, p.Shape)
	case p.Values != 0:
		spec.Init = func(dst []float32, offset int) error {
			return p.Values.buffer(p.DType, n).Slice(offset, offset+len(dst)).ReadFloats(dst)
		}
	}
	return spec, err
}

func (s *Server) start(args startArgs) (_ handle, err error) {
	g, noGroup := find[*group](s, args.Group)
	p, noPool := find[*pool](s, args.Pool)
	if err := cmp.Or(noGroup, noPool); err != nil {
		return 0, err
	}
	var file *safetensors.Folder
	if args.Path != "" {
		if file, err = args.open(); err != nil {
			return 0, err
		}
		defer func() {
			if err != nil {
				_ = file.Close() // It was only read.
			}
		}()
	}
	specs := make([]zero.Spec, len(args.Params))
	for i, param := range args.Params {
		if specs[i], err = param.spec(file); err != nil {
			return 0, err
		}
	}
	config := args.config(p)
	if p.bytes > 0 {
		if config.ChunkBytes, err = sizing.ChunkBytes(specs, config, g.Size(), p.bytes); err != nil {
			return 0, err
		}
	}
	e, err := zero.New(ctx, g.Group, specs, config)
	if small, ok := errors.AsType[*offload.BudgetError](err); ok {
		return 0, fmt.Errorf("memory is %d bytes, which is too little for this model: give it %dKiB or more", small.Budget, (small.Least+1023)>>10)
	}
	if err != nil {
		return 0, err
	}
	return s.keep(&engine{Engine: e, group: g, params: e.Params(), file: file}), nil
}

func (args startArgs) config(p *pool) zero.Config {
	config := zero.Config{Groups: args.groups(), Clip: args.clip(), Stage: args.Stage, Memory: p.Pool, KeepGradient: true}
	if args.Dynamic {
		config.LossScale = clip.Dynamic()
	}
	config.LossScale.Initial = float64(args.LossScale)
	return config
}

// A pool is an optimizer's memory, which outlasts each of its engines.
type pool struct {
	*offload.Pool
	bytes int64 // 0 for no cap
}

type poolArgs struct {
	Memory *string
	Dir    string
}

type poolInfo struct {
	Handle handle
	InRAM  bool // the folder is no disk
}

func (s *Server) newPool(args poolArgs) (_ poolInfo, err error) {
	p := new(pool)
	if args.Memory != nil {
		if p.bytes, err = sizing.ParseBytes(*args.Memory); err != nil {
			return poolInfo{}, argumentError{fmt.Errorf("memory: %w", err)}
		}
	}
	if p.Pool, err = offload.NewPool(offload.Budget{Host: p.bytes, Dir: args.Dir}); err != nil {
		return poolInfo{}, argumentError{err}
	}
	inRAM, _ := system.InMemory(args.Dir) // It is only for a warning.
	return poolInfo{s.keep(p), inRAM && p.bytes > 0}, nil
}

func (p *pool) stats(none) (offload.Stats, error) { return p.Stats(), nil }

func (p *pool) free() { _ = p.Close() }
