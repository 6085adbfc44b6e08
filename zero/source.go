package zero

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
)

// A source is a checkpoint that is ready to be loaded on this rank.
type source struct {
	*checkpoint.Checkpoint
	*match
	digest string // of the manifest, for ranks to compare
	extra  Extra
	values *checkpoint.Stream // the caller's tensors; then this rank's stretches, by chunk and then by plane
}

// open does all that can be done without changing the engine. The caller must close the source, even if that fails.
func (from *source) open(e *Engine, folder checkpoint.Folder, options LoadOptions) (err error) {
	if err := e.checkTensors(options.Tensors); err != nil {
		return err
	}
	if from.Checkpoint, err = folder.Open(); err != nil {
		return err
	}
	text, err := json.Marshal(from.Manifest)
	if err != nil {
		return err
	}
	from.digest = fmt.Sprintf("%x", sha256.Sum256(text))
	if from.match, err = e.match(from.Manifest, options); err != nil {
		return err
	}
	if from.extra, err = readExtra(from.Checkpoint, e.group.Rank()); err != nil {
		return err
	}
	var spans []checkpoint.Span
	for i, t := range options.Tensors {
		if place := from.places[len(e.tensors)+i]; place.planes > 0 && t.Values.Len() > 0 {
			spans = append(spans, checkpoint.Span{Param: place.param, Hi: t.Values.Len()})
		}
	}
	for _, s := range e.stores {
		for plane := range s.lasting() {
			for _, stretch := range s.stretches(plane, from.places) {
				spans = append(spans, stretch.Span)
			}
		}
	}
	from.values, err = from.Read(spans, e.group.Rank()*len(from.Files)/e.ranks)
	return err
}

func (from *source) close() {
	if from.values != nil {
		from.values.Close()
	}
	if from.Checkpoint != nil {
		from.Close()
	}
}

// ReadExtra returns the caller's state that a rank saved in a checkpoint, and needs no engine. It has no Own if there
// was no such rank. If the folder holds no checkpoint, the error wraps [io/fs.ErrNotExist].
func ReadExtra(dir string, rank int) (Extra, error) {
	saved, err := checkpoint.Folder{Path: dir}.Open()
	if err != nil {
		return Extra{}, err
	}
	defer saved.Close()
	return readExtra(saved, rank)
}

func readExtra(saved *checkpoint.Checkpoint, rank int) (extra Extra, err error) {
	if extra.Shared, err = saved.Shared(); err == nil {
		extra.Own, err = saved.Own(rank)
	}
	return extra, err
}
