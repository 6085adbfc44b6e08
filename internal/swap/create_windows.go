package swap

import (
	"os"

	"golang.org/x/sys/windows"

	"github.com/zeroshard/zeroshard/internal/vanishing"
)

func createVanishing(dir string) (*os.File, error) {
	return vanishing.Create(dir, ".swap", windows.O_FILE_FLAG_NO_BUFFERING)
}
