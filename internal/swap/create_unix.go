//go:build unix

package swap

import (
	"os"

	"github.com/zeroshard/zeroshard/internal/vanishing"
)

func createVanishing(dir string) (*os.File, error) {
	f, err := vanishing.Create(dir, ".swap", 0)
	if err == nil {
		bypassCache(f)
	}
	return f, err
}
