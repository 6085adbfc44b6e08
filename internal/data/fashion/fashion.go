// Package fashion embeds the first 5,000 training and 1,000 test images of Fashion-MNIST, so that the
// command line works with no files and no network.
//
// Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf (arXiv:1708.07747), copyright 2017 Zalando SE,
// under the MIT licence in this folder.
package fashion

import (
	"embed"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
)

//go:generate go run ./cut /usr/share/datasets/fashion-mnist

//go:embed *-ubyte.gz
var files embed.FS

// Slice returns the embedded images.
func Slice() imageset.Folder {
	return imageset.Folder{Name: "the built-in slice of Fashion-MNIST", FS: files}
}
