package comm_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/testkit/transporttest"
)

func TestHub(t *testing.T) {
	for _, ranks := range []int{2, 3} {
		run := func(ctx context.Context, body func(context.Context, comm.Group) error) error {
			return comm.Run(ctx, ranks, body)
		}
		t.Run(fmt.Sprint(ranks), transporttest.World{Ranks: ranks, Run: run, Dir: t.TempDir(), Large: 10_000}.Test)
	}
}
