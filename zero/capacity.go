package zero

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/zeroshard/zeroshard/internal/host/system"
)

// thisProcess tells the ranks that share this process from the others.
var thisProcess = rand.Text()

var memoryCapacity = system.MemoryCapacity

// A demand is the memory that a rank is sure to take with no budget to stop it.
type demand struct {
	Process string
	Bytes   int64
}

// checkCapacity refuses engines with no pool that this process could never hold. The system lends memory that it does
// not have, so they would otherwise be killed as they filled it. All ranks must call it together.
func (e *Engine) checkCapacity(ctx context.Context) error {
	mine := demand{Process: thisProcess}
	if e.settings.Memory == nil {
		mine.Bytes = e.certainBytes()
	}
	demands, err := collect(ctx, e, mine, nil)
	if err != nil || mine.Bytes == 0 {
		return err
	}
	var total int64
	for _, d := range demands {
		if d.Process == thisProcess {
			total += d.Bytes
		}
	}
	if capacity, err := memoryCapacity(); err == nil && total > capacity { // A system that does not say is given the benefit.
		return fmt.Errorf("the model takes at least %s in this process, which can have %s: set Config.Memory to a pool with a Host budget and a Dir",
			humanize.IBytes(uint64(total)), humanize.IBytes(uint64(capacity)))
	}
	return nil
}

// certainBytes leaves out the gradients and state of sparse rows, which take room only once they are trained.
func (l *layout) certainBytes() (bytes int64) {
	for _, s := range l.stores {
		if s.kind == Sparse {
			bytes += pageBytes(s.weights)
		} else {
			bytes += pageBytes(s.kept()...)
		}
	}
	return bytes
}
