// Cut writes the slice that package fashion embeds to the current folder. Its argument is a folder with all of
// Fashion-MNIST, such as the one that Debian's dataset-fashion-mnist installs.
package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/zeroshard/zeroshard/internal/format/idx"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: cut FOLDER")
	}
	for prefix, n := range map[string]int{"train": 5000, "t10k": 1000} {
		for _, suffix := range []string{"-images-idx3-ubyte.gz", "-labels-idx1-ubyte.gz"} {
			if err := cut(os.Args[1], prefix+suffix, n); err != nil {
				log.Fatal(err)
			}
		}
	}
}

// cut copies the first n items of a file.
func cut(dir, name string, n int) error {
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	defer file.Close()
	whole, err := idx.NewReader(file)
	if err != nil {
		return err
	}
	data := make([]byte, whole.Size/whole.Shape[0]*n)
	if err := whole.Fill(data); err != nil {
		return err
	}
	var buf bytes.Buffer
	zipper, shape := gzip.NewWriter(&buf), append([]int{n}, whole.Shape[1:]...)
	if err := errors.Join(idx.Write(zipper, idx.Array{Shape: shape, Data: data}), zipper.Close()); err != nil {
		return err
	}
	return os.WriteFile(name, buf.Bytes(), 0o666)
}
