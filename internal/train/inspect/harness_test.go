package inspect

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
)

func dense(name string, shape ...int) checkpoint.Param {
	return checkpoint.Param{Name: name, Shape: shape, Kind: "dense", DType: device.Float32}
}

// counting gives each element its own offset, as far as bfloat16 is exact.
func counting(_, i int) float32 { return float32(i % 256) }

// save opens a new checkpoint, in which three ranks have a part of each plane.
func save(t *testing.T, shared string, value func(param, i int) float32, params ...checkpoint.Param) *Checkpoint {
	t.Helper()
	const ranks = 3
	folder, m := checkpoint.Folder{Path: t.TempDir()}, checkpoint.Manifest{Params: params}
	var err error
	m.Save, err = folder.Begin()
	require.NoError(t, err)
	for rank := range ranks {
		w, err := folder.Create(m.Save, rank, params)
		require.NoError(t, err)
		for param, p := range params {
			lo, hi := p.Len()*rank/ranks, p.Len()*(rank+1)/ranks
			values := make([]float32, hi-lo)
			for i := range values {
				values[i] = value(param, lo+i)
			}
			weights := device.Floats(make([]float32, hi-lo)).As(p.DType).Slice(0, hi-lo)
			require.NoError(t, weights.WriteFloats(values))
			require.NoError(t, w.Write(checkpoint.Span{Param: param, Lo: lo, Hi: hi}, weights))
			for i := range p.State {
				require.NoError(t, w.Write(checkpoint.Span{Param: param, Plane: 1 + i, Lo: lo, Hi: hi}, device.Floats(make([]float32, hi-lo))))
			}
		}
		file, err := w.Finish([]byte(shared), nil)
		require.NoError(t, err)
		m.Files, shared = append(m.Files, file), ""
	}
	require.NoError(t, folder.Commit(m))
	c, err := Open(folder.Path)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func exportOf(t *testing.T, c *Checkpoint, precision device.DType) *Export {
	t.Helper()
	e, err := c.Export(precision)
	require.NoError(t, err)
	return e
}

type entry struct {
	DType   string
	Shape   []int
	Offsets [2]int `json:"data_offsets"`
}

// parsed returns an export's header, and the bytes after it.
func parsed(t *testing.T, e *Export) (header map[string]entry, data []byte) {
	t.Helper()
	var file bytes.Buffer
	require.NoError(t, e.Write(t.Context(), &file))
	length := binary.LittleEndian.Uint64(file.Next(8))
	require.NoError(t, json.Unmarshal(file.Next(int(length)), &header))
	delete(header, "__metadata__")
	return header, file.Bytes()
}

// byTrainer is the shared state of a trainer with some tensors in its file.
func byTrainer(file, tensors string) string {
	return `{"trainer": "finetune", "step": 7, "weights": {"file": "` + file + `", "tensors": [` + tensors + `]}}`
}
