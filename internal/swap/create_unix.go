//go:build unix

package swap

import (
	"errors"
	"os"
)

func createVanishing(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, "zeroshard-*.swap")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	bypassCache(f)
	return f, nil
}
