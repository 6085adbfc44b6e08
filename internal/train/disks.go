package train

import (
	"context"
	"fmt"
	"os"

	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/ranks/launch"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
)

// A demand is what processes will take of a file system, and of memory.
type demand struct {
	Volume       string
	Disk, Memory int64
}

// hostDemand adds up those of this machine's processes that offload to the same file system as this one.
func (r Resources) hostDemand(ctx context.Context, sizes sizing.Sizes) (total demand, err error) {
	if sizes.Disk > 0 {
		if total.Volume, err = system.Volume(r.OffloadDir); err != nil {
			return total, err
		}
	}
	host, err := launch.GatherHost(ctx, r.Crew, "the check of disks", demand{total.Volume, sizes.Disk, sizes.Peak})
	for _, d := range host {
		if total.Memory += d.Memory; d.Volume == total.Volume {
			total.Disk += d.Disk
		}
	}
	return total, err
}

// checkOffloadDir finds out, before any weight is read, whether the folder can take what will be offloaded.
func (r Resources) checkOffloadDir(ctx context.Context, sizes sizing.Sizes, warn func(string)) error {
	need, err := r.hostDemand(ctx, sizes)
	if err != nil || sizes.Disk == 0 {
		return err
	}
	dir, what := r.OffloadDir, "what exceeds the memory budget"
	if need.Disk > sizes.Disk {
		what += "s of this machine's ranks"
	}
	if err := checkRoom(dir, need.Disk, what); err != nil {
		return fmt.Errorf("%w; free some, choose another --offload-dir, or raise --memory", err)
	}
	inMemory, err := system.InMemory(dir)
	if err != nil || !inMemory {
		return err
	}
	problem := fmt.Sprintf("%s is in RAM (tmpfs), so the %s offloaded there would take memory beyond the budget", dir, Bytes(need.Disk))
	available, err := system.AvailableMemory()
	if err != nil || available < need.Memory+need.Disk {
		return fmt.Errorf("%s, and there is not that much; choose an --offload-dir on a disk", problem)
	}
	warn("Warning: " + problem + ". Choose an --offload-dir on a disk.")
	return nil
}

// CheckOutIsNot refuses a run whose results would replace the weights that it starts from, in one of some folders.
func (s Settings) CheckOutIsNot(folders ...string) error {
	out, _ := os.Stat(s.Out) // If it is not there yet, it is the same as nothing.
	for _, folder := range folders {
		if model, _ := os.Stat(folder); os.SameFile(model, out) {
			return fmt.Errorf("--out is the folder of --model or of its base, whose weights the run would replace; choose an --out other than %s", s.Out)
		}
	}
	return nil
}

func checkRoom(dir string, needed int64, what string) error {
	free, err := system.FreeDisk(dir)
	if err == nil && free < needed {
		return fmt.Errorf("%s has %s of free space, and needs %s for %s", dir, Bytes(free), Bytes(needed), what)
	}
	return err
}
