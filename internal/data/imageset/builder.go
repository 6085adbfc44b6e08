package imageset

import (
	"context"
	"fmt"
	"slices"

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

// A builder fills a store from its Folder.
type builder struct {
	*store
	options  Options
	labelMap labelMap
	index    memlimit.Claim
}

func (b *builder) note(format string, args ...any) {
	if b.options.Note != nil {
		b.options.Note(fmt.Sprintf(format, args...))
	}
}

// begin says that the next images come from a file, which counts them from 1 in some unit.
func (b *builder) begin(file, unit string) {
	b.parts = append(b.parts, part{b.path(file), unit, len(b.labels)})
}

// add appends an image, with the label that the data gives it. The caller says where an error arose.
func (b *builder) add(record []byte, label int64) error {
	if b.ctx.Err() != nil {
		return context.Cause(b.ctx)
	}
	if len(b.labels) == maxImages {
		return fmt.Errorf("there are more than %d images; use a smaller set", maxImages)
	}
	class, err := b.labelMap.class(label)
	if err != nil {
		return err
	}
	// Whatever grows is there twice while it is copied.
	growing := entryBytes*int64(len(b.labels)) + min(b.records.size, spoolBytes)
	if err := b.index.Resize("the list of images", growing*9/4+b.labelMap.bytes); err != nil {
		return err
	}
	if err := b.records.write(record); err != nil {
		return err
	}
	b.ends, b.labels, b.classes = append(b.ends, b.records.size), append(b.labels, class), max(b.classes, int(class)+1)
	return nil
}

// finish checks the images, and makes the store ready to read.
func (b *builder) finish() error {
	if err := b.records.finish(); err != nil {
		return err
	}
	b.ends, b.labels, b.names = slices.Clone(b.ends), slices.Clone(b.labels), b.labelMap.names()
	b.classes = max(b.classes, len(b.names))
	b.noteGuesses()
	b.kept = entryBytes*int64(cap(b.ends)) + int64(cap(b.records.buffer)) + b.labelMap.bytes
	if err := b.index.Resize(b.Name+": the list of images", b.kept); err != nil {
		return err
	}
	b.allowance = maxAllowance
	if memory := b.options.Memory; memory > 0 {
		b.allowance = max(1, min(maxAllowance, memory-b.kept))
	}
	b.decoding = semaphore.NewWeighted(b.allowance)
	largest, err := b.check(b.options.Checking)
	if err != nil {
		return err
	}
	if err := b.memory.Check("the image", onePixel.Cost(b.most)); err != nil {
		b.note("%s: %v.", b.where(largest), err)
	}
	return nil
}
