package checkpoint

import (
	"errors"
	"fmt"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/ipc"

	"github.com/zeroshard/zeroshard/device"
)

// A Writer writes one rank's file, from one goroutine. It ends with Finish or Abandon.
type Writer struct {
	fs      FS
	path    string
	rank    int
	params  []Param
	schema  *arrow.Schema
	batches *ipc.FileWriter
	out     sink
	staging staging
	index   []byte
	file    File
	err     error // after which nothing more is written
}

var errEnded = errors.New("the checkpoint's file is already finished or abandoned")

// Create starts a rank's file for the save that Begin numbered. The params must be those of the manifest to come.
func (f Folder) Create(save, rank int, params []Param) (*Writer, error) {
	if err := checkParams(params); err != nil {
		return nil, fmt.Errorf("cannot save to %s: %w", f.Path, err)
	}
	// A client of a network file system may remember that the folder was missing, until it tries to make it.
	err := f.fs().MkdirAll(f.Path)
	if err != nil {
		return nil, err
	}
	w := &Writer{fs: f.fs(), path: f.filePath(save, rank), rank: rank, params: params, schema: newSchema(save, rank, params)}
	if w.batches, err = ipc.NewFileWriter(&w.out, ipc.WithSchema(w.schema)); err != nil {
		return nil, err
	}
	if err := w.out.open(w.fs, w.path); err != nil {
		return nil, fmt.Errorf("cannot save to %s, which all ranks must share and no other job may save to: %w", f.Path, err)
	}
	return w, nil
}

// Write stores a span's values, which have its plane's type and may be on any device. It has copied them when it returns.
func (w *Writer) Write(span Span, values device.Buffer) error {
	if err := checkSpan(w.params, span); err != nil {
		return err
	}
	if name, plane, t := describe(w.params, span); values.Len() != span.Hi-span.Lo || values.Len() > 0 && values.DType() != t {
		return fmt.Errorf("%d %v values were given for %d %v of the %s of %q", values.Len(), values.DType(), span.Hi-span.Lo, t, plane, *name)
	}
	w.file.ValueBytes += int64(values.Size())
	w.write(span, values)
	return w.err
}

func (w *Writer) write(span Span, values device.Buffer) {
	for lo := 0; lo < values.Len() && w.err == nil; {
		hi := min(lo+maxPieceBytes/values.DType().Bytes(1)*values.DType().Block(), values.Len())
		w.err = w.writePiece(Span{span.Param, span.Plane, span.Lo + lo, span.Lo + hi}, values.Slice(lo, hi))
		lo = hi
	}
}

func (w *Writer) writePiece(span Span, values device.Buffer) error {
	if w.file.Pieces++; w.file.Pieces > maxPieces {
		return fmt.Errorf("%s would have more than %d pieces: save with larger chunks or more ranks", w.path, maxPieces)
	}
	data, onHost := values.HostBytes()
	if !onHost {
		staged, err := w.staging.like(values, maxPieceBytes)
		if err != nil {
			return err
		}
		if err := device.Copy(staged, values); err != nil {
			return err
		}
		data, _ = staged.HostBytes()
	}
	parameter, plane, t := describe(w.params, span)
	if err := w.batches.Write(row{parameter, plane, t.String(), span.Lo, data}.batch(w.schema)); err != nil {
		return w.out.cause(err)
	}
	w.index = appendRow(w.index, span, w.out.size, w.out.cut())
	return nil
}

// Finish stores the caller's state, of which only rank 0's shared part counts. The file's contents are durable when it
// returns, and Commit makes its name so. If it fails, the file is abandoned.
func (w *Writer) Finish(shared, own []byte) (File, error) {
	defer w.Abandon()
	if w.rank != 0 {
		shared = nil
	}
	if n := max(len(shared), len(own)); n > MaxExtra {
		return File{}, fmt.Errorf("the caller's state has %d bytes, and a checkpoint holds at most %d", n, MaxExtra)
	}
	w.file.SharedBytes, w.file.OwnBytes = len(shared), len(own)
	w.write(Span{callers, sharedPlane, 0, len(shared)}, device.Bytes(shared))
	w.write(Span{callers, ownPlane, 0, len(own)}, device.Bytes(own))
	if w.err != nil {
		return File{}, w.err
	}
	if err := w.writeTail(); err != nil {
		return File{}, w.out.cause(err)
	}
	w.end()
	return w.file, nil
}

func (w *Writer) writeTail() error {
	w.file.TailAt = w.out.size
	if err := w.batches.Write(row{plane: "index", dtype: "int64", data: w.index}.batch(w.schema)); err != nil {
		return err
	}
	w.file.IndexAt = w.out.size - int64(len(w.index))
	if _, err := w.out.Write(endOfStream); err != nil {
		return err
	}
	if err := w.batches.Close(); err != nil {
		return err
	}
	w.file.Size, w.file.Checksum = w.out.size, w.out.cut()
	return w.out.finish()
}

// Abandon removes the file, unless it was finished.
func (w *Writer) Abandon() {
	if !errors.Is(w.err, errEnded) {
		w.end()
		_ = w.fs.Remove(w.path) // Tidy or the next save will try again.
	}
}

func (w *Writer) end() {
	w.out.release()
	w.staging.free()
	w.err = errEnded
}
