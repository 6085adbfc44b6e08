package mpi

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/ranks/libmpi"
)

// start loads a library, or the launcher's own if name is empty, and starts it.
func (l launch) start(name string) (lib *libmpi.Library, rank, size int, err error) {
	if name == "" {
		lib, err = l.findLibrary()
	} else {
		lib, err = libmpi.Open(name)
	}
	if err != nil {
		return nil, 0, 0, err
	}
	if !slices.Contains(l.families, lib.Family) {
		return nil, 0, 0, fmt.Errorf("%s started this process, but the MPI library is of %s's family: use a launcher and a library from one installation", l.launcher, lib.Family)
	}
	// The library would write to whatever file has that number here.
	if descriptor := number("PMI_FD"); descriptor > 0 && !isSocket(descriptor) {
		return nil, 0, 0, fmt.Errorf("this process has a rank's environment but not its connection to %s (PMI_FD is closed): have the launcher start it directly", l.launcher)
	}
	if rank, size, err = lib.Init(); err != nil {
		return nil, 0, 0, err
	}
	if l.ranks > 1 && size != l.ranks {
		return nil, 0, 0, fmt.Errorf("%s started %d processes, but %s counts %d: use the library that belongs to the launcher, and give srun --mpi=pmix or --mpi=pmi2",
			l.launcher, l.ranks, lib.Family, size)
	}
	if size < l.least {
		return nil, 0, 0, fmt.Errorf("%s started %d or more processes, but %s counts %d: use the library that belongs to the launcher",
			l.launcher, l.least, lib.Family, size)
	}
	return lib, rank, size, nil
}

// findLibrary prefers an installation that the user has chosen, as by loading a module, to the system's.
func (l launch) findLibrary() (*libmpi.Library, error) {
	var names, candidates []string
	for _, family := range l.families {
		names = append(names, libraryNames(family)...)
	}
	for _, folder := range chosenFolders() {
		for _, name := range names {
			if _, err := os.Stat(filepath.Join(folder, name)); err == nil && folder != "" {
				candidates = append(candidates, filepath.Join(folder, name))
			}
		}
	}
	for _, candidate := range append(candidates, names...) {
		if lib, err := libmpi.Open(candidate); !errors.Is(err, libmpi.ErrAbsent) {
			return lib, err
		}
	}
	return nil, fmt.Errorf("%s started this process, but there is no MPI library for it (%s): install one, or add its folder to LD_LIBRARY_PATH",
		l.launcher, strings.Join(names, ", "))
}

func chosenFolders() []string {
	folders := filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))
	if launcher, err := exec.LookPath("mpiexec"); err == nil {
		folders = append(folders, filepath.Join(launcher, "..", "..", "lib"))
	}
	return folders
}

// libraryNames have a version, since a plain libmpi.so may be of either family, and comes only with the headers.
func libraryNames(family libmpi.Family) []string {
	switch {
	case runtime.GOOS == "darwin" && family == libmpi.OpenMPI:
		return []string{"libmpi.40.dylib"}
	case runtime.GOOS == "darwin":
		return []string{"libmpi.12.dylib"}
	case family == libmpi.OpenMPI:
		return []string{"libmpi.so.40"}
	}
	return []string{"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"}
}
