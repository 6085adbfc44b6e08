// Cut writes the slice that package fashion embeds to the current folder. Its argument is a folder with all of
// Fashion-MNIST, such as the one that Debian's dataset-fashion-mnist installs.
package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"log"
	"os"

	"github.com/zeroshard/zeroshard/internal/idx"
	"github.com/zeroshard/zeroshard/internal/imageset"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: cut FOLDER")
	}
	whole := imageset.Dir(os.Args[1])
	if err := errors.Join(cut(whole, imageset.Train, 5000, "train"), cut(whole, imageset.Test, 1000, "t10k")); err != nil {
		log.Fatal(err)
	}
}

func cut(whole imageset.Folder, split imageset.Split, n int, prefix string) error {
	set, err := whole.Load(split)
	if err != nil {
		return err
	}
	set = set.First(n)
	return errors.Join(
		write(prefix+"-images-idx3-ubyte.gz", set.Pixels, set.Len(), set.Shape.Height, set.Shape.Width),
		write(prefix+"-labels-idx1-ubyte.gz", set.Labels, set.Len()),
	)
}

func write(name string, data []byte, shape ...int) error {
	var buf bytes.Buffer
	zipper := gzip.NewWriter(&buf)
	if err := errors.Join(idx.Write(zipper, idx.Array{Shape: shape, Data: data}), zipper.Close()); err != nil {
		return err
	}
	return os.WriteFile(name, buf.Bytes(), 0o666)
}
