//go:build !linux

package nvidia

import "errors"

func open(string) (func(string) uintptr, error) {
	return nil, errors.New("CUDA is supported on Linux only")
}
