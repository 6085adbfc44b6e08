package sizing

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
)

// ParseBytes reads a budget as a user writes it, such as 512MiB.
func ParseBytes(text string) (int64, error) {
	n, err := humanize.ParseBytes(text)
	// That drops commas, and would take 1,5GiB for 15GiB.
	if err != nil || n == 0 || n > humanize.PiByte || strings.Contains(text, ",") {
		return 0, fmt.Errorf("%q is not a size from 1 byte to 1PiB, such as 512MiB or 1.5GiB", text)
	}
	return int64(n), nil
}
