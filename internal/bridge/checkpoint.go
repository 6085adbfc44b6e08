package bridge

import "github.com/zeroshard/zeroshard/zero"

type checkpointArgs struct {
	Dir     string
	Shared  []byte
	Partial bool
}

func readShared(_ *Server, args checkpointArgs) ([]byte, error) {
	extra, err := zero.ReadExtra(args.Dir, 0)
	return extra.Shared, err
}

func (e *engine) save(args checkpointArgs) (none, error) {
	if err := e.endPass(); err != nil {
		return none{}, err
	}
	return none{}, e.SaveWith(ctx, args.Dir, zero.Extra{Shared: args.Shared})
}

func (e *engine) load(args checkpointArgs) (none, error) {
	_ = e.quiet() // Load drops the gradient, and mends an engine that has failed.
	_, err := e.LoadWith(ctx, args.Dir, zero.LoadOptions{Partial: args.Partial})
	return none{}, err
}
