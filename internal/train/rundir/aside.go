package rundir

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// aside is the subfolder that holds an earlier run's results while another overwrites them. While it exists, the
// results beside it are the new run's. Files move in and out under its partial name, beside which they are the
// earlier run's. So settle can tell the two apart wherever a process was killed.
const aside = "being-overwritten"

// mayReplace refuses a folder in which starting afresh would delete what no run wrote, along with the checkpoint.
func mayReplace(dir string) error {
	folder := CheckpointIn(dir)
	switch name, err := folder.Stranger(); {
	case err != nil:
		return fmt.Errorf("%s is not a run's checkpoint (%w); move it, or choose another --out", folder.Path, err)
	case name != "":
		return fmt.Errorf("starting afresh would delete %s with %q in it, which no run wrote; move that, or choose another --out", folder.Path, name)
	}
	return nil
}

func setAside(dir string) error {
	names, whole := resultsIn(dir), filepath.Join(dir, aside)
	if len(names) == 0 {
		return nil
	}
	if err := os.MkdirAll(whole+partial, 0o777); err != nil {
		return err
	}
	// If it is there, the run that is now replaced had got no further than a checkpoint in replacing another. The last
	// weights that were written go along with it.
	for _, earlier := range []string{filepath.Join(whole, aside), whole} {
		if hasWeights(earlier) {
			if err := os.Rename(earlier, filepath.Join(whole+partial, aside)); err != nil {
				return err
			}
			break
		}
	}
	if err := os.RemoveAll(whole); err != nil {
		return err
	}
	if err := move(names, dir, whole+partial); err != nil {
		return err
	}
	return os.Rename(whole+partial, whole)
}

// settle leaves a folder with the results of one run: the new one if it wrote weights, or else the one set aside. If the
// new one has only a checkpoint, both stay as they are.
func settle(dir string) error {
	for _, name := range append(slices.Clone(results), Readme) {
		_ = os.Remove(filepath.Join(dir, name+partial)) // One that stays is never read.
	}
	whole := filepath.Join(dir, aside)
	if !missing(filepath.Join(whole+partial, aside)) { // The kill came before setAside had deleted the rest.
		if err := os.RemoveAll(whole); err != nil {
			return err
		}
	}
	if !missing(whole) {
		if hasWeights(dir) {
			return os.RemoveAll(whole)
		}
		if HasCheckpoint(dir) {
			return nil
		}
		for _, name := range resultsIn(dir) {
			if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
				return err
			}
		}
		if err := os.Rename(whole, whole+partial); err != nil {
			return err
		}
	}
	names := resultsIn(whole + partial)
	if Has(dir, Readme) { // The user has written one since.
		names = slices.DeleteFunc(names, func(name string) bool { return name == Readme })
	}
	slices.Reverse(names)
	names = append(names, among([]string{aside}, whole+partial)...)
	if err := move(names, whole+partial, dir); err != nil {
		return err
	}
	return os.RemoveAll(whole + partial)
}

func move(names []string, from, to string) error {
	for _, name := range names {
		if err := os.Rename(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return nil
}
