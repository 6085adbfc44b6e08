package gputest

import (
	"cmp"
	"embed"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

//go:embed standin
var standIn embed.FS

// The stand-in is one library. Those that it stands in for are empty ones that depend on it.
var libraries = []string{"libcuda.so.1", "libnvrtc.so.13", "libcublas.so.13", "libnccl.so.2"}

// loadStandIn needs no hook in the product: asked for a name that it has loaded already, the system gives that library.
var loadStandIn = sync.OnceValue(func() error {
	folder, err := buildStandIn()
	for _, library := range libraries {
		err = cmp.Or(err, nvidia.Preload(filepath.Join(folder, library)))
	}
	return err
})

// buildStandIn returns the libraries' folder, which is named for their source and kept for other processes.
var buildStandIn = sync.OnceValues(func() (string, error) {
	files, _ := fs.Sub(standIn, "standin")
	names, _ := fs.Glob(files, "*")
	hash := crc32.NewIEEE()
	for _, name := range names {
		text, _ := fs.ReadFile(files, name)
		hash.Write(text)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	version := hash.Sum32() >> 1
	folder := filepath.Join(cache, "zeroshard-standin", fmt.Sprint(version))
	if _, err := os.Stat(folder); err == nil {
		return folder, nil
	}
	draft := fmt.Sprint(folder, "-", os.Getpid())
	defer os.RemoveAll(draft)
	if err := cmp.Or(os.CopyFS(draft, files), compile(draft, version)); err != nil {
		return "", err
	}
	_ = os.Rename(draft, folder) // Another process may have been quicker.
	return folder, nil
})

func compile(folder string, version uint32) error {
	link := func(library string, args ...string) error {
		command := exec.Command("g++", append(args, "-shared", "-fPIC", "-o", library, "-Wl,-soname,"+library)...)
		command.Dir = folder
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("building the stand-in: %w\n%s", err, output)
		}
		return nil
	}
	sources, _ := fs.Glob(os.DirFS(folder), "*.cc")
	flags := []string{"-std=c++20", "-O2", "-Wall", "-Werror", fmt.Sprint("-DVERSION=", version)}
	err := link("libstandin.so", slices.Concat(flags, headers(), sources)...)
	for _, library := range libraries {
		err = cmp.Or(err, link(library, "-Wl,--no-as-needed,-rpath,$ORIGIN", "libstandin.so"))
	}
	return err
}
