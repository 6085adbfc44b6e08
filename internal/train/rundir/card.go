package rundir

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// A Card is a language model's README.md, as the Hugging Face hub shows it.
type Card struct {
	// Base is the model that it was trained from, by its name on the hub or its whole path.
	Base string
	// Adapter says that the folder holds only an adapter of that model.
	Adapter bool
	// Facts are names and values. A value is shown as it is, whatever it holds.
	Facts [][2]string
}

// Text returns the card. Its last line has a checksum of the rest, so that an edit makes the file the user's.
func (c Card) Text() []byte {
	library, title := "transformers", "A fine-tuned "
	if c.Adapter {
		library, title = "peft", "A LoRA adapter for "
	}
	text := fmt.Appendf(nil, "---\nlibrary_name: %s\npipeline_tag: text-generation\ntags:\n- zeroshard\n", library)
	base := filepath.Base(c.Base)
	if !filepath.IsAbs(c.Base) { // The hub refuses a path.
		base, text = c.Base, fmt.Appendf(text, "base_model: %q\n", c.Base)
	}
	text = fmt.Appendf(text, "---\n\n# %s%s\n\n", title, code(base))
	for _, fact := range c.Facts {
		text = fmt.Appendf(text, "- %s: %s\n", fact[0], code(fact[1]))
	}
	text = append(text, usage...)
	return append(text, seal(text)...)
}

const usage = `
With zeroshard, in this folder, the first command completes a text, and the second writes a file for llama.cpp or Ollama:

    zeroshard evaluate --model . --prompt "Once"
    zeroshard export . --out model.gguf

`

// code returns Markdown that shows a text as it is, on one line.
func code(text string) string {
	quoted := strconv.Quote(text)
	return "`" + strings.ReplaceAll(quoted[1:len(quoted)-1], "`", `\x60`) + "`"
}

func seal(text []byte) []byte {
	return fmt.Appendf(nil, "<!-- zeroshard wrote this card, and may replace it until you edit it. %08x -->\n", crc32.ChecksumIEEE(text))
}

// IsCard reports whether a file is a card that nobody has edited.
func IsCard(path string) bool {
	const longest = 64 << 10
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() > longest {
		return false
	}
	text, _ := os.ReadFile(path) // One that cannot be read has no seal.
	end := max(len(text)-len(seal(nil)), 0)
	return bytes.Equal(text[end:], seal(text[:end]))
}

// HasOwnReadme reports whether a folder has a README.md that a card must not replace.
func HasOwnReadme(dir string) bool { return Has(dir, Readme) && !IsCard(filepath.Join(dir, Readme)) }

// WriteCard writes README.md, unless the user has.
func (d *Dir) WriteCard(card Card) error {
	if HasOwnReadme(d.path) {
		return nil
	}
	return d.Copy(Readme, bytes.NewReader(card.Text()))
}
