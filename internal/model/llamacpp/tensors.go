package llamacpp

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"

	"github.com/zeroshard/zeroshard/internal/format/gguf"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
)

// parts cuts a name of transformers' into the number of its block, if it is in one, its layer, and its ending.
var parts = regexp.MustCompile(`^(?:model\.|transformer\.)?(?:(?:layers|h)\.(\d+)\.)?(.+)(\.weight|\.bias)$`)

var layers = map[string]string{
	"lm_head": "output",

	"wte": "token_embd", "wpe": "position_embd", "ln_f": "output_norm",
	"ln_1": "attn_norm", "attn.c_attn": "attn_qkv", "attn.c_proj": "attn_output",
	"ln_2": "ffn_norm", "mlp.c_fc": "ffn_up", "mlp.c_proj": "ffn_down",

	"embed_tokens": "token_embd", "norm": "output_norm",
	"input_layernorm": "attn_norm", "self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm",
	"self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v", "self_attn.o_proj": "attn_output",
	"post_attention_layernorm": "ffn_norm", "mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down",
}

// convert gives a tensor llama.cpp's name and layout.
func (m *Model) convert(source safetensors.Tensor) gguf.Tensor {
	part := parts.FindStringSubmatch(source.Name)
	block, layer := part[1], layers[part[2]]
	if layer == "" {
		panic(fmt.Sprintf("llamacpp: %s has no name in GGUF", source.Name))
	}
	t := gguf.Tensor{Name: layer + part[3], Shape: source.Shape, Values: rows(source, 1)}
	if block == "" {
		return t
	}
	t.Name = "blk." + block + "." + t.Name
	if m.architecture == "gpt2" && len(t.Shape) == 2 {
		t.Shape, t.Values = []int{t.Shape[1], t.Shape[0]}, columns(source)
	}
	switch rowLen := safetensors.Elements(t.Shape[1:]); {
	case m.architecture == "llama" && (layer == "attn_q" || layer == "attn_k"):
		t.Values = interleaved(rows(source, m.HeadDim), m.HeadDim, rowLen)
	case layer == "attn_qkv":
		index, _ := strconv.Atoi(block)
		t.Values = scaled(t.Values, m.Width*rowLen, m.queryScale(index))
	}
	return t
}

// queryScale returns what makes up, in a GPT-2's queries, for llama.cpp's one way to scale attention.
func (m *Model) queryScale(block int) float32 {
	scale := 1.0
	if !m.ScaleByDim {
		scale *= math.Sqrt(float64(m.HeadDim))
	}
	if m.ScaleByLayer {
		scale /= float64(block + 1)
	}
	return float32(scale)
}

// A stream hands a tensor's values to put, which may change them, in pieces of whole rows.
type stream = func(put func([]float32) error) error

// The elements in a piece of rows, and in a strip of columns, unless the least piece or strip has more.
const pieceLen, stripLen = 256 << 10, 4 << 20

// rows streams a tensor as it is, in pieces of a multiple of some rows.
func rows(t safetensors.Tensor, multiple int) stream {
	return func(put func([]float32) error) error {
		count, rowLen := t.Shape[0], safetensors.Elements(t.Shape[1:])
		stride := min(max(pieceLen/rowLen/multiple, 1)*multiple, count)
		buffer := make([]float32, stride*rowLen)
		for lo := 0; lo < count; lo += stride {
			hi := min(lo+stride, count)
			piece := buffer[:(hi-lo)*rowLen]
			if err := t.ReadRows(piece, lo, hi); err != nil {
				return err
			}
			if err := put(piece); err != nil {
				return err
			}
		}
		return nil
	}
}

// columns streams the transpose of a matrix, which it reads once for each strip.
func columns(t safetensors.Tensor) stream {
	return func(put func([]float32) error) error {
		height, width := t.Shape[0], t.Shape[1]
		stride := min(max(stripLen/height, 1), width)
		strip := make([]float32, stride*height)
		for lo := 0; lo < width; lo += stride {
			hi, i := min(lo+stride, width), 0
			err := rows(t, 1)(func(piece []float32) error {
				for row := range slices.Chunk(piece, width) {
					for j, v := range row[lo:hi] {
						strip[j*height+i] = v
					}
					i++
				}
				return nil
			})
			if err == nil {
				err = put(strip[:(hi-lo)*height])
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
}

// interleaved takes the rows of each head from its two halves in turn. Transformers rotates element i of a head with
// element i + headDim/2, and llama.cpp's llama rotates neighbours.
func interleaved(heads stream, headDim, rowLen int) stream {
	return func(put func([]float32) error) error {
		was := make([]float32, headDim*rowLen)
		return heads(func(piece []float32) error {
			for head := range slices.Chunk(piece, len(was)) {
				copy(was, head)
				for i := range headDim {
					from := i%2*headDim/2 + i/2
					copy(head[i*rowLen:], was[from*rowLen:][:rowLen])
				}
			}
			return put(piece)
		})
	}
}

// scaled multiplies the first n values.
func scaled(values stream, n int, factor float32) stream {
	return func(put func([]float32) error) error {
		left := n
		return values(func(piece []float32) error {
			for i := 0; i < len(piece) && left > 0; i, left = i+1, left-1 {
				piece[i] *= factor
			}
			return put(piece)
		})
	}
}
