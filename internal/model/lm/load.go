package lm

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/zero"
)

// buffers matches what older files hold that follows from the config: causal masks and rotary frequencies.
var buffers = regexp.MustCompile(`(^|\.)(attn\.bias|attn\.masked_bias|rotary_emb\.inv_freq)$`)

// InitFrom makes the model's own parameters, among the specs that [Net.Specs] gave, stream from a folder, which must
// stay open until the engine is made.
func (n *Net) InitFrom(specs []zero.Spec, folder *safetensors.Folder) error {
	names := folder.Names()
	has := func(name string) bool { return slices.Contains(names, name) }
	rooted := slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, n.root) })
	inFile := func(param string) string {
		if rooted {
			return param
		}
		return strings.TrimPrefix(param, n.root) // it was saved without the class that has the head
	}
	// A file may hold a tied weight under either of its names, or both.
	words, twice := inFile(n.words), false
	if n.config.tied && has(untiedHead) {
		if twice = has(words); !twice {
			words = untiedHead
		}
	}
	err := n.initSome(specs, false, folder, weights.Naming{
		Stored: func(param string) string {
			if param == n.words {
				return words
			}
			return inFile(param)
		},
		Ignored: func(stored string) bool { return buffers.MatchString(stored) || twice && stored == untiedHead },
	})
	if err == nil && twice {
		err = n.checkTie(folder, words)
	}
	return err
}

// initSome is [weights.InitFrom] for either the adapters or the rest.
func (n *Net) initSome(specs []zero.Spec, adapters bool, folder *safetensors.Folder, naming weights.Naming) error {
	if !slices.EqualFunc(specs, n.params, func(spec zero.Spec, p param) bool { return spec.Name == p.name }) {
		panic("lm: the specs are not this net's")
	}
	var some []zero.Spec
	for i, p := range n.params {
		if p.adapter == adapters {
			some = append(some, specs[i])
		}
	}
	if err := weights.InitFrom(folder, some, naming); err != nil {
		return err
	}
	for i, p := range n.params {
		if p.adapter == adapters {
			specs[i].Init, some = some[0].Init, some[1:]
		}
	}
	return nil
}

// checkTie refuses two copies of a tied weight that differ, since either the config or one of them is wrong.
func (n *Net) checkTie(folder *safetensors.Folder, words string) error {
	dims := []int{n.config.Vocab, n.config.width}
	readWords, wordsErr := folder.Floats(words, dims)
	readHead, headErr := folder.Floats(untiedHead, dims)
	if err := cmp.Or(wordsErr, headErr); err != nil {
		return err
	}
	const piece = 64 << 10
	a, b := make([]float32, piece), make([]float32, piece)
	for offset, total := 0, safetensors.Elements(dims); offset < total; offset += piece {
		size := min(piece, total-offset)
		if err := cmp.Or(readWords(a[:size], offset), readHead(b[:size], offset)); err != nil {
			return err
		}
		if slices.Compare(a[:size], b[:size]) != 0 { // which takes NaN as equal to itself, and leaves it to Init
			return fmt.Errorf("%s: tensors %q and %q differ, but the config ties them; set its tie_word_embeddings to false to use both",
				folder.Path(untiedHead), words, untiedHead)
		}
	}
	return nil
}
