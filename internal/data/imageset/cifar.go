package imageset

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/plaintext"
)

var (
	cifarName  = regexp.MustCompile(`^(data_batch_\d+|test_batch|train|test)\.bin$`)
	pickleName = regexp.MustCompile(`^(data_batch_\d+|test_batch|meta)$`)
	errPickled = errors.New("this is CIFAR's pickled version for Python, which is not read; " +
		"fetch and unpack the binary version, cifar-10-binary.tar.gz or cifar-100-binary.tar.gz")
	cifarShape = Shape{3, 32, 32}
)

// A cifar is one of the two layouts. A record has labels of a byte each, of which the last is the finest, and then pixels.
type cifar struct {
	title, namesFile        string
	labels, classes, shards int // shards are the files for training
}

func cifarOf(file string) cifar {
	if strings.Contains(strings.ToLower(path.Base(file)), "batch") {
		return cifar{"CIFAR-10", "batches.meta.txt", 1, 10, 5}
	}
	return cifar{"CIFAR-100", "fine_label_names.txt", 2, 100, 1}
}

// readCIFAR reads all the files if split is "".
func (b *builder) readCIFAR(files []string, split Split) error {
	kind, dir := cifarOf(files[0]), path.Dir(files[0])
	var chosen []string
	for _, file := range files {
		if cifarOf(file) != kind || path.Dir(file) != dir {
			return b.several(files[0], file)
		}
		if split == "" || (splitWord(path.Base(file)) == "test") == (split == Test) {
			chosen = append(chosen, file)
		}
	}
	if chosen == nil {
		return noSplit{fmt.Errorf("%s has no %s images, only %s; name the folder that holds all of %s", b.Name, split, some(files), kind.title)}
	}
	if split == Train && len(chosen) < kind.shards {
		b.note("%s has only %d of the %d training files of %s.", b.Name, len(chosen), kind.shards, kind.title)
	}
	err := b.withFile(path.Join(dir, kind.namesFile), func(file fs.File, _ int64) error { return b.readCIFARNames(file, kind) })
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	b.raw = cifarShape
	for _, name := range chosen {
		b.begin(name, "record")
		if err := b.withFile(name, func(file fs.File, size int64) error { return b.readCIFARFile(file, size, kind) }); err != nil {
			return err
		}
	}
	return nil
}

// readCIFARNames reads a name a line.
func (b *builder) readCIFARNames(file io.Reader, kind cifar) error {
	const maxBytes = 64 << 10
	text, err := io.ReadAll(io.LimitReader(plaintext.Decode(file), maxBytes+1))
	if err != nil {
		return pathless(err)
	}
	for line := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line = strings.TrimSpace(line); line != "" {
			b.labelMap.name(line)
		}
	}
	if len(b.labelMap.data) != kind.classes || len(text) > maxBytes {
		return fmt.Errorf("it does not list the %d classes of %s, one a line; fetch it again, or remove it", kind.classes, kind.title)
	}
	return nil
}

func (b *builder) readCIFARFile(file io.Reader, size int64, kind cifar) error {
	r, record := bufio.NewReaderSize(file, 64<<10), make([]byte, kind.labels+cifarShape.Len())
	count, rest := size/int64(len(record)), size%int64(len(record))
	if start, _ := r.Peek(1); string(start) == "\x80" { // no label is so high
		return errPickled
	}
	if count == 0 || rest != 0 {
		return fmt.Errorf("record %d has %d bytes, and one of %s has %d; the file is cut short or of another kind, so fetch it again",
			count+1, rest, kind.title, len(record))
	}
	for i := range count {
		_, err := io.ReadFull(r, record)
		if err != nil {
			err = pathless(err)
		} else if label := int(record[kind.labels-1]); label >= kind.classes {
			err = fmt.Errorf("the label is %d, and %s has classes 0 to %d; the file is damaged, so fetch it again", label, kind.title, kind.classes-1)
		} else {
			err = b.add(record[kind.labels:], int64(label))
		}
		if err != nil {
			return fmt.Errorf("record %d: %w", i+1, err)
		}
	}
	return nil
}
