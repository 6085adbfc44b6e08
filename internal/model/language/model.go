// Package language opens a language model, or an adapter with the model under it, from a folder or the hub.
package language

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// convert is the remedy for a model that has only pickled weights.
const convert = "load the model in Python and call its save_pretrained, which writes safetensors"

// A Model is a net, and the folders that its files are in.
type Model struct {
	*lm.Net
	Config *lm.Config
	// LoRA is the adapter that was opened or asked for, if any.
	LoRA *lm.LoRA
	// TileRows is the height of the tiles in which its passes take the embedding and the head.
	TileRows int

	base            string // a name on the hub, or a folder's whole path
	dir, adapterDir string
	unfetched       []string // names on the hub, each at the commit that was opened
	open            []*safetensors.Folder
}

// A Request says what to open.
type Request struct {
	// Name is a folder, or a name on the hub. If only the configuration is wanted, it may be that file.
	Name     string
	Want     hub.Want
	Options  lm.Options // an adapter brings its own LoRA
	Progress func(file string, done, total int64)
	OnGPU    bool // it will compute there
}

// gpuTileRows makes few tiles, since each takes several launches.
const gpuTileRows = 8 * nn.TileRows

// Open reads a model's configuration. That is checked before anything else is downloaded.
func Open(ctx context.Context, r Request) (*Model, error) {
	if r.Want != hub.ConfigOnly {
		early := r
		early.Want = hub.ConfigOnly
		if _, err := Open(ctx, early); err != nil {
			return nil, err
		}
	}
	m := &Model{base: r.Name, TileRows: nn.TileRows}
	if r.OnGPU {
		m.TileRows = gpuTileRows
	}
	config, err := m.locate(ctx, r)
	if err != nil {
		return nil, err
	}
	if adapter := filepath.Join(m.dir, hub.AdapterConfig); exists(adapter) && (config == adapter || m.base != config) {
		if config, err = m.locateBase(ctx, &r); err != nil {
			return nil, err
		}
	}
	if m.Config, err = parse(config, lm.ParseConfig); err != nil {
		return nil, err
	}
	m.LoRA = r.Options.LoRA
	m.Net, err = lm.New(m.Config, r.Options)
	return m, err
}

// Recognises reports whether a folder looks like a language model's or an adapter's.
func Recognises(dir string) bool {
	text, _ := readConfig(filepath.Join(dir, hub.Config))
	return bytes.Contains(text, []byte(`"model_type"`)) || exists(filepath.Join(dir, hub.AdapterConfig))
}

// locate finds the folder of m.base, and returns the path of its config.
func (m *Model) locate(ctx context.Context, r Request) (config string, err error) {
	info, err := os.Stat(m.base)
	switch {
	case err == nil && !info.IsDir() && r.Want == hub.ConfigOnly:
		m.base = filepath.Clean(m.base)
		m.dir = filepath.Dir(m.base)
		return m.base, nil
	case err == nil:
		if m.base, err = filepath.Abs(m.base); err != nil {
			return "", err
		}
	}
	if m.dir, err = hub.Resolve(ctx, m.base, r.Want, r.Progress); errors.Is(err, hub.ErrNoWeights) {
		err = fmt.Errorf("%w; if they are in a .bin file, %s", err, convert)
	}
	if name, _, _ := strings.Cut(m.base, "@"); m.dir != m.base {
		m.unfetched = append(m.unfetched, name+"@"+filepath.Base(m.dir))
	}
	return filepath.Join(m.dir, hub.Config), err
}

// locateBase takes the folder that was found for an adapter's, and finds the model that it adapts.
func (m *Model) locateBase(ctx context.Context, r *Request) (config string, err error) {
	m.adapterDir = m.dir
	path := filepath.Join(m.dir, hub.AdapterConfig)
	adapter, err := parse(path, lm.ParseAdapterConfig)
	if err != nil {
		return "", err
	}
	if r.Options.LoRA != nil {
		return "", fmt.Errorf("%s is an adapter already, of rank %d; ask for no new one to train it further", r.Name, adapter.LoRA.Rank)
	}
	if r.Options.LoRA, m.base = &adapter.LoRA, adapter.Base; adapter.Revision != "" && !exists(m.base) {
		m.base += "@" + adapter.Revision
	}
	if config, err = m.locate(ctx, *r); err != nil {
		return "", fmt.Errorf("opening the base_model_name_or_path of %s: %w", path, err)
	}
	return config, nil
}

// LoadLocal is Load, unless that takes a download. It finds faults early, and tells the specs the type of the files.
func (m *Model) LoadLocal(specs []zero.Spec) error {
	if len(m.unfetched) > 0 {
		return nil
	}
	return m.Load(specs)
}

// Fetch downloads the weights that the cache lacks.
func (m *Model) Fetch(ctx context.Context, progress func(file string, done, total int64)) error {
	for _, name := range m.unfetched {
		if _, err := hub.Resolve(ctx, name, hub.Whole, progress); err != nil {
			return err
		}
	}
	return nil
}

// Download returns about how many bytes [Model.Fetch] would download, and to which folder.
func (m *Model) Download() (bytes int64, dir string) {
	if folder, err := safetensors.OpenFolder(m.dir, hub.Stem); err == nil {
		_ = folder.Close() // It was only read.
	} else if !exists(m.base) {
		bytes = m.BaseElements() * int64(m.Config.StoredType().Size())
	}
	return bytes, m.dir
}

// Base names the model itself as an adapter's config should: by its name and revision on the hub, or its whole path.
func (m *Model) Base() (name, revision string) {
	if filepath.IsAbs(m.base) {
		return m.base, ""
	}
	name, revision, _ = strings.Cut(m.base, "@")
	return name, revision
}

// Folders returns those that the model's files are in.
func (m *Model) Folders() []string { return []string{m.dir, cmp.Or(m.adapterDir, m.dir)} }

// TextDir returns the folder with the tokenizer and the chat template: an adapter's own, if it has them.
func (m *Model) TextDir() string {
	if m.adapterDir != "" && exists(filepath.Join(m.adapterDir, hub.Tokenizer)) {
		return m.adapterDir
	}
	return m.dir
}

// Load makes the net's specs take their values from the model's files. The caller must Close the model once its
// engines are closed.
func (m *Model) Load(specs []zero.Spec) error {
	m.Close()
	err := m.load(m.dir, hub.Stem, specs, m.InitFrom)
	if err == nil && m.adapterDir != "" {
		err = m.load(m.adapterDir, hub.AdapterStem, specs, m.InitAdapterFrom)
	}
	return err
}

// BaseSources returns the specs of the weights under an adapter by name, with their sources, which last until Close.
func (m *Model) BaseSources(nf4 bool) (map[string]zero.Spec, error) {
	net, err := lm.New(m.Config, lm.Options{LoRA: m.LoRA, NF4: nf4})
	if err != nil {
		return nil, err
	}
	specs, sourced := net.Specs(0), map[string]zero.Spec{}
	err = m.load(m.dir, hub.Stem, specs, net.InitFrom)
	for _, spec := range specs {
		if spec.Source.Data != nil {
			sourced[spec.Name] = spec
		}
	}
	return sourced, err
}

func (m *Model) load(dir, stem string, specs []zero.Spec, init func([]zero.Spec, *safetensors.Folder) error) error {
	folder, err := safetensors.OpenFolder(dir, stem)
	if _, pickled := errors.AsType[*safetensors.PickleError](err); pickled {
		return fmt.Errorf("%w; %s", err, convert)
	}
	if err != nil {
		return err
	}
	m.open = append(m.open, folder)
	return init(specs, folder)
}

// Close closes the model's files.
func (m *Model) Close() {
	for _, folder := range m.open {
		_ = folder.Close() // It was only read.
	}
	m.open = nil
}

// readConfig reads one byte more than a config may have, so that its parser can refuse it.
func readConfig(path string) ([]byte, error) {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%s has no %s, so it is not a model's folder", filepath.Dir(path), filepath.Base(path))
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, lm.MaxConfigBytes+1))
}

func parse[T any](path string, from func([]byte) (*T, error)) (*T, error) {
	text, err := readConfig(path)
	if err != nil {
		return nil, err
	}
	parsed, err := from(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return parsed, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
