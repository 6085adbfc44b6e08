package inspect

import (
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
)

const compareInPyTorch = `
import sys, torch
from safetensors.torch import load_file
whole = load_file(sys.argv[1] + "/float32")
assert whole["w"].numel() == 7 << 16 and whole["mean"].numel() == 2, whole
for name in "bfloat16", "float16":
    ours = load_file(sys.argv[1] + "/" + name)
    want = whole["w"].to(getattr(torch, name))
    assert ours["w"].dtype == want.dtype and torch.equal(ours["w"].view(torch.int16), want.view(torch.int16)), name
    assert ours["mean"].dtype == torch.float32 and torch.equal(ours["mean"], whole["mean"]), name
`

func TestPyTorchLoadsAndRoundsAlike(t *testing.T) {
	python := os.Getenv("ZEROSHARD_PYTHON")
	if python == "" {
		t.Skip("ZEROSHARD_PYTHON does not name a python with torch and safetensors")
	}
	// Every sign, exponent and leading bits, with each type's tie and its two neighbours.
	lows := []uint32{0x7fff, 0x8000, 0x8001, 0x0fff, 0x1000, 0x1001, 0x3000}
	c, dir := save(t, "", func(_, i int) float32 {
		if v := math.Float32frombits(uint32(i/7)<<16 | lows[i%7]); math.Abs(float64(v)) < 65520 {
			return v
		}
		return float32(math.Inf(1 - i%2*2))
	}, dense("w", 1<<16, 7), mixed[1]), t.TempDir()
	for _, precision := range []device.DType{device.Float32, device.BFloat16, device.Float16} {
		_, err := exportOf(t, c, precision).WriteFile(t.Context(), filepath.Join(dir, precision.String()), false)
		require.NoError(t, err)
	}
	printed, err := exec.CommandContext(t.Context(), python, "-c", compareInPyTorch, dir).CombinedOutput()
	require.NoError(t, err, "%s", printed)
}
