package lm

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/zero"
)

// Merged returns the tensors of a model without adapters that computes what the net does, from specs that have been
// given their files. Rows may be read in any order, by one goroutine. Only one layer's adapter is in memory at a time.
func (n *Net) Merged(specs []zero.Spec) (tensors []safetensors.Tensor) {
	m := &merger{Net: n, specs: map[string]zero.Spec{}}
	for _, spec := range specs {
		m.specs[spec.Name] = spec
		if isAdapter(spec.Name) {
			continue
		}
		rowLen := safetensors.Elements(spec.Shape[1:])
		layer := strings.TrimSuffix(spec.Name, ".weight")
		adapted := slices.Contains(n.adapted, layer)
		tensors = append(tensors, safetensors.Tensor{Name: spec.Name, Shape: spec.Shape, ReadRows: func(dst []float32, lo, hi int) error {
			if err := spec.Init(dst, lo*rowLen); err != nil || !adapted {
				return err
			}
			return m.addChange(dst, layer, lo, hi)
		}})
	}
	return tensors
}

// WriteMergedConfig writes the config that goes with the tensors of [Net.Merged], if they are stored in a type.
func (n *Net) WriteMergedConfig(w io.Writer, dtype device.DType) error {
	return writeConfig(w, n.config.saved(dtype))
}

// A merger holds an adapter as two factors, whose product has the layout of its layer's weight.
type merger struct {
	*Net
	specs map[string]zero.Spec

	layer       string    // whose factors these are
	left, right []float32 // [rows, rank] and [rank, columns]
	change      []float32
}

// addChange adds rows lo up to hi of scale·B·A, or of its transpose, to the same rows of a layer's weight.
func (m *merger) addChange(rows []float32, layer string, lo, hi int) error {
	if err := m.load(layer); err != nil {
		return err
	}
	rank, scale := m.lora.Rank, m.lora.scale()
	m.change = slices.Grow(m.change[:0], len(rows))[:len(rows)]
	compute.MatMul{
		C: device.Floats(m.change), A: device.Floats(m.left[lo*rank : hi*rank]), B: device.Floats(m.right),
		M: hi - lo, N: len(m.right) / rank, K: rank,
	}.Run()
	for i, change := range m.change {
		rows[i] += float32(scale * change) // The conversion forbids a fused multiply-add.
	}
	if !weights.Finite(rows) {
		return fmt.Errorf("the adapter of %s makes a weight that is not finite; use one from a run that did not diverge", layer)
	}
	return nil
}

func (m *merger) load(layer string) error {
	if layer == m.layer {
		return nil
	}
	a, errA := valuesOf(m.specs[layer+".lora_A.weight"])
	b, errB := valuesOf(m.specs[layer+".lora_B.weight"])
	if err := cmp.Or(errA, errB); err != nil {
		return err
	}
	m.layer, m.left, m.right = layer, b, a
	if rank := m.lora.Rank; m.config.transposed {
		m.left, m.right = transpose(a, len(a)/rank), transpose(b, rank)
	}
	return nil
}

func valuesOf(spec zero.Spec) ([]float32, error) {
	values := make([]float32, safetensors.Elements(spec.Shape))
	return values, spec.Init(values, 0)
}

func transpose(matrix []float32, columns int) []float32 {
	turned, rows := make([]float32, len(matrix)), len(matrix)/columns
	for i, v := range matrix {
		turned[i%columns*rows+i/columns] = v
	}
	return turned
}
