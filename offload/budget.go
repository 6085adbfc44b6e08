package offload

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/fault"
)

// A Budget caps each tier in bytes. The zero Budget keeps everything in host memory.
type Budget struct {
	// On is the device that computes on pinned pages. The zero value is the CPU.
	On device.Device
	// Device caps the memory of On, if that is an accelerator. Zero means no cap.
	Device int64
	// Host caps host memory. Zero means no cap.
	Host int64
	// Dir is the directory, made if need be, for what exceeds Host. Its swap file has no name, so nothing is left
	// there however the process ends. With no Dir, everything must fit in memory.
	Dir string
	// Observe, unless it is nil, is told of each event as it ends, from any goroutine.
	Observe func(Event)
}

func (b Budget) accelerated() bool { return b.On != b.On.Host() }

func (b Budget) validate() error {
	var faults fault.Fields
	faults.That(b.Host >= 0, "Host", b.Host, "a number of bytes, or 0 for no cap")
	faults.That(b.Device >= 0, "Device", b.Device, "a number of bytes, or 0 for no cap")
	faults.That(b.Device <= 0 || b.accelerated(), "Device", b.Device, "0 when On is the CPU, whose cap is Host")
	return faults.Err()
}

// A Need is what an account asks of a pool, in bytes as [PageSize] rounds them.
type Need struct {
	// Pinned is the room for pins that the account is guaranteed. It may pin more while there is room.
	Pinned int64
	// Largest is its largest page, which each tier must be able to pass on.
	Largest int64
	// Stored is what its pages usually hold while they are not pinned. So much of a disk is set aside for it, but for
	// the part that is Sourced: see [Account.NewPageFrom]. The part that is pinned for [Patch] takes half as much again.
	Stored, Sourced, Patched int64
	// Total is the most that its pages can ever hold together. It matters only to a pool with no disk.
	Total int64
}

// ErrNoRoom is wrapped by the error of a request that cannot fit in the budget. Nothing was harmed, and the
// request may succeed once something else has been released.
var ErrNoRoom = errors.New("no room in the memory budget")

// A BudgetError says that a tier's cap is too small for what is asked of the pool.
type BudgetError struct {
	Tier          string // "device" or "host"
	Budget, Least int64
	NoDisk        bool // a Dir would lower Least
}

func (e *BudgetError) Error() string {
	text := fmt.Sprintf("a %s memory budget of %s is too small: the least that would do is %s", e.Tier, size(e.Budget), size(e.Least))
	if e.NoDisk {
		text += ", or less with an offload directory"
	}
	return text
}

func size(n int64) string { return fmt.Sprintf("%d bytes (%s)", n, humanize.IBytes(uint64(n))) }
