package train

import (
	"context"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/zero"
)

// OnEngines calls body on each of a number of ranks, with an engine that it closes afterwards.
func OnEngines(ctx context.Context, ranks int, specs []zero.Spec, config zero.Config,
	body func(context.Context, comm.Group, *zero.Engine) error,
) error {
	return comm.Run(ctx, ranks, func(ctx context.Context, group comm.Group) error {
		engine, err := zero.New(ctx, group, specs, config)
		if err != nil {
			return err
		}
		defer engine.Abort()
		if err := body(ctx, group, engine); err != nil {
			return err
		}
		return engine.Close(ctx)
	})
}
