package train

import (
	"fmt"
	"os"

	"github.com/zeroshard/zeroshard/internal/sizing"
	"github.com/zeroshard/zeroshard/internal/system"
)

// checkOffloadDir finds out, before any weight is read, whether a folder can take what will be offloaded.
func checkOffloadDir(dir string, sizes sizing.Sizes, warn func(string)) error {
	if sizes.Disk == 0 {
		return nil
	}
	if err := checkRoom(dir, sizes.Disk, "what exceeds the memory budget"); err != nil {
		return fmt.Errorf("%w; free some, choose another --offload-dir, or raise --memory", err)
	}
	inMemory, err := system.InMemory(dir)
	if err != nil || !inMemory {
		return err
	}
	problem := fmt.Sprintf("%s is in RAM (tmpfs), so the %s offloaded there would take memory beyond the budget", dir, Bytes(sizes.Disk))
	available, err := system.AvailableMemory()
	if err != nil || available < sizes.Peak+sizes.Disk {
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
