package rundir

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/zeroshard/zeroshard/internal/format/plaintext"
)

// maxLineBytes is a hundred times a step's line. A longer line is passed over like any other that is no step's.
const maxLineBytes = 32 << 10

// Amend gives the last line of metrics.jsonl, which is of the given step, an eval_loss that was measured later.
func (d *Dir) Amend(step int, evalLoss Float) error {
	_, err := d.rewriteMetrics(step, &evalLoss)
	return err
}

// rewriteMetrics leaves metrics.jsonl with the lines of steps 1 to last and no others, open for more. If it lacks any,
// what it had is kept under another name.
func (d *Dir) rewriteMetrics(last int, evalLoss *Float) (lacking int, err error) {
	if d.metrics != nil {
		_ = d.metrics.Close() // Whatever it failed to write is found lacking.
		d.metrics = nil
	}
	err = d.Write(Metrics, func(w io.Writer) error {
		old, err := os.Open(d.file(Metrics))
		if lacking = last; errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("%w; make it readable, or remove it", err)
		}
		defer old.Close()
		copied, err := copySteps(w, old, last, evalLoss)
		if lacking -= copied; err != nil || lacking == 0 || Has(d.path, DamagedMetrics) {
			return err
		}
		return d.Write(DamagedMetrics, func(w io.Writer) error {
			_, err := io.Copy(w, io.NewSectionReader(old, 0, 1<<62))
			return err
		})
	})
	if err != nil {
		return 0, err
	}
	d.metrics, err = os.OpenFile(d.file(Metrics), os.O_WRONLY|os.O_APPEND, 0)
	return lacking, d.unwritable(err)
}

// copySteps copies the lines whose steps ascend as far as last, and counts them. Unless evalLoss is nil, the line of
// that step gets it.
func copySteps(to io.Writer, from io.Reader, last int, evalLoss *Float) (copied int, err error) {
	in, out := bufio.NewReaderSize(from, maxLineBytes), bufio.NewWriter(to)
	for previous := 0; previous < last && !errors.Is(err, io.EOF); {
		var line []byte
		if line, err = in.ReadSlice('\n'); err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
			return 0, err
		}
		var step Step
		if line = plaintext.Trim(line); json.Unmarshal(line, &step) != nil || step.Step <= previous || step.Step > last {
			continue
		}
		if step.Step == last && evalLoss != nil {
			step.EvalLoss = evalLoss
			line, _ = json.Marshal(step) // What came from JSON can go back.
		}
		fmt.Fprintf(out, "%s\n", line) // Flush reports a failure.
		previous, copied = step.Step, copied+1
	}
	return copied, out.Flush()
}
