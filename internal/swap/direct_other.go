//go:build unix && !linux && !darwin

package swap

import "os"

func bypassCache(*os.File) {}
