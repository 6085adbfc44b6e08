package bridge

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
)

// weightsAt is the path of a safetensors file, of an index of many, or of a model's folder as transformers saves it.
type weightsAt struct{ Path string }

func (w weightsAt) open() (*safetensors.Folder, error) {
	info, err := os.Stat(w.Path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return safetensors.OpenFolder(w.Path, "model")
	}
	if strings.HasSuffix(w.Path, ".json") {
		return safetensors.OpenIndex(w.Path)
	}
	return safetensors.OpenFile(w.Path)
}

type tensorInfo struct {
	DType string // as the format names it
	Shape []int64
}

func (*Server) listTensors(at weightsAt) (map[string]tensorInfo, error) {
	folder, err := at.open()
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	tensors := map[string]tensorInfo{}
	for _, name := range folder.Names() {
		dtype, _ := folder.Raw(name)
		tensors[name] = tensorInfo{dtype, folder.Shape(name)}
	}
	return tensors, nil
}

type fetchArgs struct {
	weightsAt
	Tensors map[string]span // by name
}

// fetchTensors copies the bytes of some that are to be whole in memory.
func (*Server) fetchTensors(args fetchArgs) error {
	folder, err := args.open()
	if err != nil {
		return err
	}
	defer folder.Close()
	for name, into := range args.Tensors {
		if folder.Shape(name) == nil {
			return fmt.Errorf("%s: it has no tensor %q", folder.Path(name), name)
		}
		_, data := folder.Raw(name)
		if data.Size() != int64(into.Bytes) {
			return fmt.Errorf("%s: tensor %q has %d bytes, not %d", folder.Path(name), name, data.Size(), into.Bytes)
		}
		if _, err := io.ReadFull(data, into.Address.bytes(into.Bytes)); err != nil {
			return fmt.Errorf("reading %s: %w", folder.Path(name), err)
		}
	}
	return nil
}
