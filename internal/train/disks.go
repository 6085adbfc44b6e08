package train

import (
	"context"
	"fmt"
	"os"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/train/launch"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
)

// A demand is what processes will take of a file system, and of memory.
type demand struct {
	Volume       string
	Disk, Memory int64
}

// checkOffloadDir finds out, before any weight is read, whether the folder can take what will be offloaded.
func (r Resources) checkOffloadDir(ctx context.Context, sizes sizing.Sizes, warn func(string)) (err error) {
	var volume string
	if sizes.Disk > 0 {
		if volume, err = system.Volume(r.OffloadDir); err != nil {
			return err
		}
	}
	host, err := launch.GatherHost(ctx, r.Processes, "the check of disks", demand{volume, sizes.Disk, sizes.Peak})
	if err != nil || sizes.Disk == 0 {
		return err
	}
	var need demand // of this machine's processes, of which only those that offload to the same file system share a disk
	for _, d := range host {
		if need.Memory += d.Memory; d.Volume == volume {
			need.Disk += d.Disk
		}
	}
	dir, what := r.OffloadDir, "what exceeds the memory budget"
	if need.Disk > sizes.Disk {
		what += "s of this machine's ranks"
	}
	if err := checkRoom(dir, need.Disk, what, "; free some, choose another --offload-dir, or raise --memory"); err != nil {
		return err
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

const otherOut = "; free some, or choose another --out"

// checkOut refuses a run whose results or checkpoints would not fit. If none was asked for, that is a warning.
func (r *Run) checkOut() error {
	if err := checkRoom(r.Out, r.task.ResultBytes, "the results", otherOut); err != nil || r.Plan.From.Step == r.Plan.Steps {
		return err
	}
	err := r.checkSaving(r.checkpointBytes())
	if err == nil || r.saving() {
		return err
	}
	r.notef("Warning: if this run is interrupted, it will not be able to save: %v.", err)
	return nil
}

func (r *Run) checkSaving(size int64) error {
	if own := r.placeBytes(1); own > checkpoint.MaxExtra {
		return fmt.Errorf("a rank's samples of a step keep %s of state, and a checkpoint takes %s; lower --batch or --accumulate",
			Bytes(own), Bytes(checkpoint.MaxExtra))
	}
	needed := r.task.ResultBytes + size
	if !r.saving() {
		return checkRoom(r.Out, needed, "the results and a checkpoint", otherOut)
	}
	var taken int64
	if r.resumed != nil {
		taken = r.resumed.Bytes()
		_ = r.checkpoints().Tidy() // What a save cut short has left is as good as free.
	}
	return checkRoom(r.Out, needed+max(size-taken, 0), "the results and the two checkpoints that exist during a save", otherOut)
}

// checkRoom refuses a folder with too little free space. The remedy ends the sentence.
func checkRoom(dir string, needed int64, what, remedy string) error {
	free, err := system.FreeDisk(dir)
	if err != nil {
		return fmt.Errorf("%w%s", err, remedy)
	}
	if free < needed {
		return fmt.Errorf("%s has %s of free space, and needs %s for %s%s", dir, Bytes(free), Bytes(needed), what, remedy)
	}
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
