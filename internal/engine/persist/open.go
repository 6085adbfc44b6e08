package persist

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// Options are those of zero.LoadOptions.
type Options struct {
	Partial, WeightsOnly bool
	Outside              []*engine.Tensor
}

// A Source is a checkpoint that fits the engine, and is ready to be loaded on this rank.
type Source struct {
	Options
	Saved           *checkpoint.Checkpoint
	Extra           Extra
	Missing, Unused []string

	entries    []entry                // by tensor
	referred   []*engine.Tensor       // that it omits, and that the engine has from their sources
	references []checkpoint.Reference // to each of those
	whole      bool                   // loading leaves nothing of what the engine held, but those
	scaler     *clip.Scaler
	values     *checkpoint.Stream // the caller's tensors; then this rank's segments, by chunk and then by plane
}

// Open does all of a load that can be done without changing the engine, unless some rank gives a reason to refuse it.
// The caller must Close the source.
func (p Checkpointer) Open(ctx context.Context, folder checkpoint.Folder, options Options, refusal error) (*Source, error) {
	from := &Source{Options: options}
	var digest string
	if refusal == nil {
		digest, refusal = p.open(from, folder)
	}
	digests, err := rendezvous.Collect(ctx, p.Peers.Member, digest, refusal)
	if odd := slices.IndexFunc(digests, func(d string) bool { return d != digests[0] }); odd >= 0 {
		err = fmt.Errorf("rank 0 and rank %d see different checkpoints", odd)
	}
	if err == nil {
		err = p.checkSources(ctx, from)
	}
	if err != nil {
		from.Close()
		return nil, err
	}
	return from, nil
}

// open returns a digest of the manifest, for ranks to compare.
func (p Checkpointer) open(from *Source, folder checkpoint.Folder) (digest string, err error) {
	if from.Saved, err = folder.Open(); err != nil {
		return "", err
	}
	text, err := json.Marshal(from.Saved.Manifest)
	if err := cmp.Or(err, p.match(from)); err != nil {
		return "", err
	}
	if from.Extra, err = ReadExtra(from.Saved, p.Shards.Rank); err != nil {
		return "", err
	}
	var spans []checkpoint.Span
	for _, t := range from.Outside {
		if e := from.entries[t.Index]; e.planes > 0 && t.Len > 0 {
			spans = append(spans, checkpoint.Span{Param: e.param, Hi: t.Len})
		}
	}
	for _, c := range p.Shards.Chunks {
		for plane := range c.Saved() {
			for _, s := range segments(c, plane, from.entries) {
				spans = append(spans, s.Span)
			}
		}
	}
	from.values, err = from.Saved.Read(spans, p.Shards.Rank*len(from.Saved.Files)/p.Shards.Ranks)
	return fmt.Sprintf("%x", sha256.Sum256(text)), err
}

// Close closes the checkpoint's files.
func (from *Source) Close() {
	if from.values != nil {
		from.values.Close()
	}
	if from.Saved != nil {
		from.Saved.Close()
	}
}

// ReadExtra returns the caller's bytes that a rank saved.
func ReadExtra(saved *checkpoint.Checkpoint, rank int) (extra Extra, err error) {
	if extra.Shared, err = saved.Shared(); err == nil {
		extra.Own, err = saved.Own(rank)
	}
	return extra, err
}

// match finds each tensor in the manifest, or says why that cannot be loaded.
func (p Checkpointer) match(from *Source) (err error) {
	wanted, byName := slices.Concat(p.Shards.Tensors, from.Outside), map[string]*engine.Tensor{}
	for _, t := range wanted {
		byName[t.Name] = t
	}
	from.entries = make([]entry, len(wanted))
	for i, saved := range from.Saved.Params {
		t, planes := byName[saved.Name], 1
		if t == nil {
			from.Unused = append(from.Unused, saved.Name)
			continue
		}
		if !slices.Equal(saved.Shape, t.Shape) {
			return fmt.Errorf("its %q has shape %v, and the model's has %v", saved.Name, saved.Shape, t.Shape)
		}
		if (saved.Updates > 0 || len(saved.State) > 0) && !t.Frozen && !from.WeightsOnly {
			if planes += len(saved.State); !slices.Equal(saved.State, t.StateName) {
				return &fault.Refusal{
					Kind: fault.OtherRule, Cause: fmt.Sprintf("its %q has the optimizer state %q, and the rule keeps %q", saved.Name, saved.State, t.StateName),
					Remedy: "use the same kind of rule, or load the weights only",
				}
			}
		}
		from.entries[t.Index] = entry{i, planes}
	}
	for _, omitted := range from.Saved.Omitted {
		switch t := byName[omitted.Name]; {
		case t == nil:
			from.Unused = append(from.Unused, omitted.Name)
		case t.AsInSource():
			from.referred, from.references = append(from.referred, t), append(from.references, omitted)
			delete(byName, t.Name)
		case !from.Partial:
			return notPartial(fmt.Sprintf("it omits %q, which was in %s, and the model's has no Source or has been written to", t.Name, omitted.Source))
		}
	}
	from.whole = !from.WeightsOnly
	for _, t := range wanted {
		if from.entries[t.Index].planes == 0 && byName[t.Name] != nil {
			from.Missing, from.whole = append(from.Missing, t.Name), from.whole && t.Index >= len(p.Shards.Tensors)
		}
	}
	switch {
	case len(from.Missing) > 0 && !from.Partial:
		return notPartial("it lacks the model's " + someOf(from.Missing))
	case len(from.Unused) > 0 && !from.Partial:
		return notPartial("the model lacks its " + someOf(from.Unused))
	case len(from.Missing) == len(wanted):
		return fmt.Errorf("it has none of the model's parameters, but %s", someOf(from.Unused))
	case p.Peers.Life.Err() != nil && !from.whole:
		return errors.New("the engine has failed, and only a load of all its state can mend it")
	}
	if from.scaler, err = clip.NewScaler(p.Stepper.LossScale); err == nil && from.Saved.LossScale != nil {
		err = from.scaler.Restore(clip.ScaleState(*from.Saved.LossScale))
	}
	return err
}

func notPartial(cause string) error {
	return &fault.Refusal{Kind: fault.OtherParameters, Cause: cause, Remedy: "ask for a partial load if that is meant"}
}

func someOf(names []string) string {
	if len(names) == 1 {
		return fmt.Sprintf("parameter %q", names[0])
	}
	return fmt.Sprintf("%d parameters, such as %q", len(names), names[:min(len(names), 3)])
}
