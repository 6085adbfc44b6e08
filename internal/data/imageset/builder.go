package imageset

import (
	"context"
	"fmt"
	"slices"
	"sort"

	"golang.org/x/sync/semaphore"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
)

const (
	maxImages  = 1 << 27
	entryBytes = 12 // of the index, for each image
	// maxAllowance is for decoding side by side. Were it to grow with Options.Memory, so would Set.Heap, and a budget
	// that was reckoned from that would be too small again.
	maxAllowance = 64 << 20
)

// A builder fills a store from a Folder.
type builder struct {
	Folder
	*store
	options Options
	roster  roster
	parts   []part
	index   memlimit.Claim
}

// A part is a file of several images.
type part struct {
	name  string
	first int
}

func newBuilder(ctx context.Context, f Folder, options Options) *builder {
	s := &store{ctx: ctx, records: spool{dir: options.Scratch}, memory: memlimit.Limit{Bytes: options.Memory}, allowance: maxAllowance}
	return &builder{Folder: f, store: s, options: options, roster: newRoster(options), index: s.memory.Claim()}
}

func (b *builder) note(format string, args ...any) {
	if b.options.Note != nil {
		b.options.Note(fmt.Sprintf(format, args...))
	}
}

// begin says that the next images come from a file, which counts them from 1 in some unit.
func (b *builder) begin(file, unit string) {
	b.parts = append(b.parts, part{b.path(file), len(b.labels)})
	parts := b.parts
	b.where = func(i int) string {
		p := parts[sort.Search(len(parts), func(j int) bool { return parts[j].first > i })-1]
		return fmt.Sprintf("%s: %s %d", p.name, unit, i-p.first+1)
	}
}

// add appends an image, with the label that the data gives it. The caller says where an error arose.
func (b *builder) add(record []byte, label int64) error {
	if b.ctx.Err() != nil {
		return context.Cause(b.ctx)
	}
	if len(b.labels) == maxImages {
		return fmt.Errorf("there are more than %d images; use a smaller set", maxImages)
	}
	class, err := b.roster.class(label)
	if err != nil {
		return err
	}
	// Whatever grows is there twice while it is copied.
	growing := entryBytes*int64(len(b.labels)) + min(b.records.size, spoolBytes)
	if err := b.index.Resize("the list of images", growing*9/4+b.roster.heap()); err != nil {
		return err
	}
	if err := b.records.write(record); err != nil {
		return err
	}
	b.ends, b.labels, b.classes = append(b.ends, b.records.size), append(b.labels, class), max(b.classes, int(class)+1)
	return nil
}

// finish checks the images, and returns them as a Set.
func (b *builder) finish() (*Set, error) {
	if err := b.records.finish(); err != nil {
		return nil, err
	}
	b.ends, b.labels, b.names = slices.Clone(b.ends), slices.Clone(b.labels), b.roster.names()
	b.classes = max(b.classes, len(b.names))
	b.noteGuesses()
	b.kept = entryBytes*int64(cap(b.ends)) + int64(cap(b.records.buffer)) + b.roster.heap()
	if err := b.index.Resize(b.Name+": the list of images", b.kept); err != nil {
		return nil, err
	}
	if memory := b.options.Memory; memory > 0 {
		b.allowance = max(1, min(maxAllowance, memory-b.kept))
	}
	b.decoding = semaphore.NewWeighted(b.allowance)
	largest, err := b.check(b.options.Checking)
	if err != nil {
		return nil, err
	}
	if err := b.memory.Check("the image", dot.Cost(b.most)); err != nil {
		b.note("%s: %v.", b.where(largest), err)
	}
	return &Set{b.store, len(b.labels), func(i int) int { return i }}, nil
}

// noteGuesses says where only their order ties the data's classes to the model's. A wrong order would give a low score,
// and no other sign.
func (b *builder) noteGuesses() {
	switch data, model := b.roster.data, b.roster.model; {
	case data == nil && model != nil:
		b.note("Warning: %s only numbers its classes, so 0, 1 and so on are taken for the model's %s.", b.Name, some(model))
	case data == nil || model != nil:
	case b.options.heldOut:
		b.note("Warning: the model only numbers its classes, so 0, 1 and so on are taken for %s in %s.", some(data), b.Name)
	case b.classes < b.options.Classes:
		b.note("%s has %d classes, which are taken in order for the first of the model's %d.", b.Name, b.classes, b.options.Classes)
	}
}
