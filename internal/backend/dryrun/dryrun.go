// Package dryrun is the device for dry runs. Its memory is only addresses and its kernels do nothing, so the real
// code can go through a pass of a model of any size, quickly, and show how much memory it would take.
package dryrun

import (
	"sync"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// New returns a device on which every value reads as zero, and the function that gives its addresses back once
// nothing uses it. Its host memory is real, so a pool on it should leave the device's tier without a cap.
//
// Addresses are not reused, so all allocations together, freed or not, must fit in the process's address space:
// 128 TiB on most systems.
func New() (on device.Device, release func()) { return Observed(func(driver.Kernel) {}) }

// Observed is [New] for a device that shows observe each kernel that it does not run.
func Observed(observe func(driver.Kernel)) (on device.Device, release func()) {
	d := &dryRun{observe: observe}
	return device.Device(driver.NewHandle(d, nil)), d.release
}

// regionSize is the least that is reserved at once, since a system allows a process only so many mappings.
const regionSize = 16 << 30

type dryRun struct {
	observe func(driver.Kernel)
	mu      sync.Mutex
	regions [][]byte
	unused  []byte // the rest of the last region
}

func (*dryRun) Name() string { return "dry run" }

func (d *dryRun) Allocate(size int) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	if size >= len(d.unused) {
		region := hostmem.Allocator{}.Reserve(max(size, regionSize))
		if region == nil {
			return nil
		}
		d.regions, d.unused = append(d.regions, region), region
	}
	b := d.unused[:size:size]
	d.unused = d.unused[size:]
	return b
}

func (*dryRun) Free([]byte)              {}
func (d *dryRun) Launch(k driver.Kernel) { d.observe(k) }
func (*dryRun) Upload(_, _ []byte) error { return nil }
func (*dryRun) Copy(_, _ []byte) error   { return nil }
func (*dryRun) Wait() error              { return nil }
func (*dryRun) Fence() driver.Fence      { return driver.Fence{} }
func (*dryRun) Follow(driver.Fence)      {}
func (*dryRun) Await(driver.Fence) error { return nil }

func (*dryRun) Download(dst, _ []byte) error {
	clear(dst)
	return nil
}

func (d *dryRun) Transfer(way driver.Lane, dst, src []byte, _ driver.Fence) (none driver.Fence, err error) {
	if way == driver.Down {
		err = d.Download(dst, src)
	}
	return none, err
}

func (d *dryRun) release() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, region := range d.regions {
		hostmem.Allocator{}.Free(region)
	}
	d.regions, d.unused = nil, nil
}
