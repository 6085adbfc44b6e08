package checkpoint_test

import (
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
)

// usePython follows the documented function. It also reads each file as a stream, which needs the end marker.
const usePython = `
import sys, zlib
folder = Path(sys.argv[1])
for name, plane in [("é.weight", "weights"), ("é.weight", "exp_avg"), ("frozen", "weights"), ("scalar", "weights")]:
    tensor = read_plane(folder, name, plane)
    print(tensor.dtype, list(tensor.shape), zlib.crc32(tensor.flatten().view(torch.uint8).numpy()))
for path in sorted(folder.glob("*.arrow")):
    table = pyarrow.ipc.open_file(path).read_all()
    table.validate(full=True)
    assert table.equals(pyarrow.ipc.open_stream(path.read_bytes()[8:]).read_all())
    others = [row for row in table.to_pylist() if row["parameter"] is None]
    print(table.schema.metadata[b"rank"], [row["plane"] for row in others], others[-2]["data"])
`

func TestTheDocumentedPythonReadsACheckpoint(t *testing.T) {
	python := os.Getenv("ZEROSHARD_PYTHON")
	if python == "" {
		t.Skip("ZEROSHARD_PYTHON does not name a python with pyarrow and torch")
	}
	page, err := os.ReadFile(filepath.Join("..", "..", "..", "docs", "checkpoint-format.md"))
	require.NoError(t, err)
	_, snippet, _ := strings.Cut(string(page), "```python")
	snippet, _, _ = strings.Cut(snippet, "```")

	j := newJob(1, 2,
		checkpoint.Param{Name: "é.weight", Shape: []int{701, 1000}, Kind: "dense", DType: device.Float32, Updates: 1, State: []string{"exp_avg"}},
		checkpoint.Param{Name: "frozen", Shape: []int{3, 3}, Kind: "dense", Frozen: true, DType: device.BFloat16},
		checkpoint.Param{Name: "scalar", Kind: "buffer", Frozen: true, DType: device.Float16})
	f := checkpoint.Folder{Path: t.TempDir()}
	require.NoError(t, j.save(f))
	var complaints strings.Builder
	command := exec.CommandContext(t.Context(), python, "-c", snippet+usePython, f.Path)
	command.Stderr = &complaints
	out, err := command.Output()
	require.NoError(t, err, complaints.String())

	sum := func(param, plane int) uint32 { return crc32.ChecksumIEEE(bytesOf(j.planes[param][plane])) }
	assert.Equal(t, fmt.Sprintf(`torch.float32 [701, 1000] %d
torch.float32 [701, 1000] %d
torch.bfloat16 [3, 3] %d
torch.float16 [] %d
b'0' ['shared', 'own', 'index'] b'rank 0 at step 1'
b'1' ['own', 'index'] b'rank 1 at step 1'
`, sum(0, 0), sum(0, 1), sum(1, 0), sum(2, 0)), string(out))
}
