package vision

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/hub"
)

// converter is a Python program that turns a pickled state_dict, bare or within a checkpoint, into safetensors. It runs
// none of the pickle's code; timm's checkpoints need the one class that it allows. Given a name, torch.load would trust
// its extension. safetensors refuses tensors that share memory or are not contiguous, hence the copies.
// No shell alters the program between double quotes.
const converter = "import sys,argparse,torch,safetensors.torch as s; torch.serialization.add_safe_globals([argparse.Namespace]); " +
	"f=sys.argv[1]; d=torch.load(open(f,'rb'),map_location='cpu',weights_only=True); " +
	"d=next((d[k] for k in ('state_dict','model_state_dict','model','net') if isinstance(d.get(k),dict)),d); " +
	"s.save_file({k:v.contiguous().clone() for k,v in d.items()},f+'.safetensors')"

// plainPath matches a path that means the same to every shell, with no quotes.
var plainPath = regexp.MustCompile(`^[\w./][\w./:+-]*$`)

func refusePickle(pickle *safetensors.PickleError) error {
	file := filepath.ToSlash(pickle.Path)
	if !plainPath.MatchString(file) {
		file = "FILE"
	}
	return fmt.Errorf(`%w; give its architecture to --model, and to --weights the %s%s that this writes: python -c "%s" %[2]s`,
		pickle, file, safetensors.Suffix, converter)
}

// withModelRemedy adds the remedy to an error in finding a model's configuration.
func withModelRemedy(err error) error {
	if pickle, ok := errors.AsType[*safetensors.PickleError](err); ok {
		return refusePickle(pickle)
	}
	return fmt.Errorf("%w; --model takes %s, a finished run's folder, or one of timm's ResNets, such as timm/resnet50.a1_in1k", err, architectureNames)
}

// withWeightsRemedy adds the remedy, where that is particular to classifiers, to an error in opening their weights.
func withWeightsRemedy(err error) error {
	if pickle, ok := errors.AsType[*safetensors.PickleError](err); ok {
		return refusePickle(pickle)
	}
	if errors.Is(err, hub.ErrNoWeights) {
		return fmt.Errorf("%w; if they are in a .bin or .pth file, download that and give it to --weights, to be told how to convert it", err)
	}
	return err
}

// onlyPickle takes the result of opening weights, and returns its error if that is about a pickle.
func onlyPickle(folder *safetensors.Folder, err error) error {
	if err == nil {
		_ = folder.Close() // It was only read.
	}
	if _, ok := errors.AsType[*safetensors.PickleError](err); ok {
		return err
	}
	return nil
}
