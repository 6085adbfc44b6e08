package bridge

import (
	"fmt"

	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/offload"
)

// A pool is an optimizer's memory, which outlasts each of its engines.
type pool struct {
	*offload.Pool
	bytes int64 // 0 for no cap
}

type poolArgs struct {
	Memory *string
	Dir    string
}

type opened struct {
	Handle handle
	InRAM  bool // the folder is no disk
}

func newPool(s *Server, args poolArgs) (_ opened, err error) {
	p := new(pool)
	if args.Memory != nil {
		if p.bytes, err = sizing.ParseBytes(*args.Memory); err != nil {
			return opened{}, argumentError{fmt.Errorf("memory: %w", err)}
		}
	}
	if p.Pool, err = offload.NewPool(offload.Budget{Host: p.bytes, Dir: args.Dir}); err != nil {
		return opened{}, argumentError{err}
	}
	inRAM, _ := system.InMemory(args.Dir) // It is only for a warning.
	return opened{s.keep(p), inRAM && p.bytes > 0}, nil
}

func (p *pool) stats(none) (offload.Stats, error) { return p.Stats(), nil }

func (p *pool) free() { _ = p.Close() }
