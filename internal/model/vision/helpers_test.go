package vision

import (
	"context"
	"encoding/json"
	"hash/crc32"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// The architectures of scripts/vision_fixtures.py.
const tinyBasic, tinyBottleneck = "tiny-basic", "tiny-bottleneck"

func init() {
	architectures[tinyBasic] = resnet{basic, []int{2, 1, 1, 1}, 4}
	architectures[tinyBottleneck] = resnet{bottleneck, []int{2, 1, 1, 1}, 4}
}

func find(t *testing.T, r Request) *Model {
	t.Helper()
	m, err := Find(t.Context(), r)
	require.NoError(t, err)
	t.Cleanup(m.Close)
	return m
}

func elements(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}

// noise and images are those of scripts/vision_reference.py.
func noise(name string, i int) float64 {
	x := uint64(i) + uint64(crc32.ChecksumIEEE([]byte(name)))
	for range 3 {
		x = uint64(uint32(x^x>>16) * 0x45D9F3B)
	}
	return float64(x>>8)/(1<<23) - 1
}

func images(name string, shape []int) []float32 {
	x, h, w := make([]float32, elements(shape)), shape[2], shape[3]
	for i := range x {
		plane, row, column := i/(h*w), i/w%h, i%w
		patch := noise(name+" patches", (plane*(h/16+1)+row/16)*(w/16+1)+column/16)
		x[i] = float32(math.Floor(128+96*patch+32*noise(name, i)) / 256)
	}
	return x
}

// byFormula returns a model with the weights of scripts/vision_fixtures.py.
func byFormula(t *testing.T, architecture string) *Model {
	t.Helper()
	m := find(t, Request{Model: architecture, Classes: 5, Size: 32})
	for i, spec := range m.Specs {
		scale, shift := 0.25, 0.0
		switch {
		case weights.CountsBatches(spec.Name):
			continue
		case len(spec.Shape) > 1:
			scale = math.Sqrt(6 / float64(elements(spec.Shape[1:])))
		case strings.HasSuffix(spec.Name, "weight"), strings.HasSuffix(spec.Name, "running_var"):
			shift = 1
		}
		m.Specs[i].Init = func(dst []float32, offset int) error {
			for j := range dst {
				dst[j] = float32(noise(spec.Name, offset+j)*scale + shift)
			}
			return nil
		}
	}
	return m
}

// state returns the values that a model starts with.
func state(t *testing.T, m *Model) map[string][]float32 {
	t.Helper()
	values := map[string][]float32{}
	for _, spec := range m.Specs {
		values[spec.Name] = make([]float32, elements(spec.Shape))
		require.NoError(t, spec.Init(values[spec.Name], 0))
	}
	return values
}

// export writes a run's results to dir.
func export(ctx context.Context, dir string, config Config, engine *zero.Engine) error {
	text, err := json.Marshal(config)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, hub.Config), text, 0o600); err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(dir, weightsName))
	if err != nil {
		return err
	}
	defer file.Close()
	return Layout(engine).WriteMasters(ctx, file, engine)
}

// saved returns a folder with a model as it starts.
func saved(t *testing.T, m *Model) string {
	t.Helper()
	engine, err := zero.New(t.Context(), comm.Single(), m.Specs, zero.Config{Rule: optim.NewSGD(1)})
	require.NoError(t, err)
	defer engine.Abort()
	dir := t.TempDir()
	require.NoError(t, export(t.Context(), dir, m.Config, engine))
	return dir
}

// vectors reads a file of them.
func vectors(t *testing.T, path string) map[string][]float32 {
	t.Helper()
	file, err := safetensors.OpenFile(path)
	require.NoError(t, err)
	defer file.Close()
	all := map[string][]float32{}
	for _, name := range file.Names() {
		all[name] = make([]float32, file.Shape(name)[0])
		read, err := file.Floats(name, []int{len(all[name])})
		require.NoError(t, err)
		require.NoError(t, read(all[name], 0))
	}
	return all
}

// distance returns the norm of got - want, over that of want.
func distance(want, got []float32) float64 {
	var off, size float64
	for i, w := range want {
		d := float64(got[i]) - float64(w)
		off, size = off+d*d, size+float64(w)*float64(w)
	}
	return math.Sqrt(off / size)
}
