package bridge

import (
	"cmp"
	"fmt"
	"os"

	"github.com/zeroshard/zeroshard/internal/safetensors"
	"github.com/zeroshard/zeroshard/internal/shape"
)

// weightsAt is the path of a safetensors file, or of a model's folder as transformers saves it.
type weightsAt struct{ Path string }

func (w weightsAt) open() (*safetensors.Folder, error) {
	if info, err := os.Stat(w.Path); err == nil && info.IsDir() {
		return safetensors.OpenFolder(w.Path, "model")
	}
	return safetensors.OpenFile(w.Path)
}

func listTensors(_ *Server, at weightsAt) ([]string, error) {
	folder, err := at.open()
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return append([]string{}, folder.Names()...), nil
}

type fetchArgs struct {
	weightsAt
	Tensors []struct {
		Name    string
		Shape   []int
		Address address // of float32; none for an integer, which is returned
	}
}

// fetchTensors reads some that are small enough to be whole in memory.
func fetchTensors(_ *Server, args fetchArgs) (map[string]int64, error) {
	folder, err := args.open()
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	counts := map[string]int64{}
	for _, t := range args.Tensors {
		if t.Address == 0 {
			count, ok, err := folder.Count(t.Name)
			if err != nil || !ok {
				return nil, cmp.Or(err, fmt.Errorf("%s: %q is not one int64", folder.Path(t.Name), t.Name))
			}
			counts[t.Name] = count
			continue
		}
		read, err := folder.Floats(t.Name, t.Shape)
		if err == nil {
			err = read(t.Address.floats(shape.Len(t.Shape)), 0)
		}
		if err != nil {
			return nil, err
		}
	}
	return counts, nil
}
