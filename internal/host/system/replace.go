package system

import (
	"cmp"
	"io"
	"os"

	"github.com/natefinch/atomic"
)

// Partial ends the name of a file or folder that is not whole yet.
const Partial = ".partial"

// Replace gives a file new content, wholly or not at all. Errors are as in [Fill].
func Replace(path string, write func(io.Writer) error, explain func(error) error) error {
	file, err := os.Create(path + Partial) // Unlike os.CreateTemp, this leaves the mode to the umask.
	if err != nil {
		return explain(err)
	}
	defer os.Remove(file.Name())
	if err := Fill(file, write, explain); err != nil {
		return err
	}
	return explain(atomic.ReplaceFile(file.Name(), path))
}

// Fill has write produce a file's content, and then syncs and closes it. The file's own errors go through explain, which
// takes nil too, and those of write do not.
func Fill(file *os.File, write func(io.Writer) error, explain func(error) error) error {
	defer file.Close()
	if err := write(explained{NewWriter(file), explain}); err != nil {
		return err
	}
	return explain(cmp.Or(file.Sync(), file.Close()))
}

type explained struct {
	file    io.Writer
	explain func(error) error
}

func (e explained) Write(p []byte) (int, error) {
	n, err := e.file.Write(p)
	return n, e.explain(err)
}
