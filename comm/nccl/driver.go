package nccl

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

// timeout is how long NCCL may take over what every rank has asked of it, while all of them answer in rounds.
var timeout = 30 * time.Minute

// drive joins the link, and launches exchanges on it for as long as the transport lives.
func (t *transport) drive(link *gpu.Link, id nvidia.UniqueID, joined *atomic.Bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(t.driven)
	timer := t.watchdog("join the ranks")
	err := t.settle(link, link.Join(id, t.Rank(), t.Size()))
	timer.Stop()
	joined.Store(err == nil)

	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for err == nil {
		select {
		case x, ok := <-t.launches:
			if err = context.Cause(t.alive); ok {
				err = t.launch(link, x)
			}
		case <-ticker.C:
			_, err = link.Busy()
		case <-t.alive.Done():
			err = context.Cause(t.alive)
		}
	}
	_ = t.abandon(err)
	link.Close()
	for x := range t.launches {
		x.complete()
	}
}

// launch queues an exchange, and sees to it that it completes.
func (t *transport) launch(link *gpu.Link, x *exchange) error {
	if err := context.Cause(t.alive); err != nil || x.largest == 0 {
		x.complete()
		return err
	}
	timer := t.watchdog("finish an exchange")
	err := t.settle(link, link.Exchange(x.ready, x.send, x.recv))
	x.resumeSyncs()
	var done gpu.Mark
	if err == nil {
		done, err = link.Mark()
	}
	if err != nil {
		timer.Stop()
		err = t.abandon(err)
		link.Close() // The kernel may have been queued.
		x.complete()
		return err
	}
	go func() {
		if err := done.Wait(); err != nil {
			_ = t.abandon(err)
		}
		timer.Stop()
		done.Free()
		x.complete()
	}()
	return nil
}

// spinTime is how long a call of NCCL is watched without sleeping. Only those that connect ranks take longer.
const spinTime = time.Millisecond

// settle waits for the call that returned err to be over, unless that failed or the transport is abandoned.
func (t *transport) settle(link *gpu.Link, err error) error {
	for began, busy := time.Now(), true; busy && err == nil; {
		if time.Since(began) > spinTime {
			time.Sleep(spinTime)
		}
		if busy, err = link.Busy(); err == nil {
			err = context.Cause(t.alive)
		}
	}
	return err
}

// watchdog abandons the transport unless the timer is stopped in time.
func (t *transport) watchdog(task string) *time.Timer {
	limit := timeout
	return time.AfterFunc(limit, func() {
		_ = t.abandon(fmt.Errorf("NCCL did not %s within %v, and NCCL_DEBUG=INFO may show why: %w", task, limit, os.ErrDeadlineExceeded))
	})
}
