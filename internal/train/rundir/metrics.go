package rundir

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"

	"github.com/zeroshard/zeroshard/internal/format/plaintext"
)

// A Step is one line of metrics.jsonl.
type Step struct {
	Step        int     `json:"step"`  // from 1
	Epoch       int     `json:"epoch"` // from 1
	Loss        Float   `json:"loss"`
	Accuracy    *Float  `json:"accuracy,omitzero"`     // of a classifier
	PGDAccuracy *Float  `json:"pgd_accuracy,omitzero"` // on the images that it watches, if they were tried after this step
	EvalLoss    *Float  `json:"eval_loss,omitzero"`    // after this step, if it was measured
	Tokens      int64   `json:"tokens,omitzero"`       // that a language model predicted in this step
	GradNorm    Float   `json:"grad_norm"`
	LR          Float   `json:"lr"`
	LossScale   Float   `json:"loss_scale"`
	Skipped     bool    `json:"skipped"`
	Seconds     float64 `json:"seconds"` // that this step took
	DeviceBytes int64   `json:"device_bytes,omitzero"`
	HostBytes   int64   `json:"host_bytes"`
	DiskBytes   int64   `json:"disk_bytes"`
	SentBytes   int64   `json:"sent_bytes"` // by rank 0 to the others, in this step
}

// A Float is written as null when it is not finite, since JSON has no other way to say so.
type Float float64

// Finite reports whether f is neither NaN nor infinite.
func (f Float) Finite() bool { return math.Abs(float64(f)) <= math.MaxFloat64 }

// MarshalJSON implements [json.Marshaler].
func (f Float) MarshalJSON() ([]byte, error) {
	if !f.Finite() {
		return []byte("null"), nil
	}
	return json.Marshal(float64(f))
}

// UnmarshalJSON implements [json.Unmarshaler].
func (f *Float) UnmarshalJSON(text []byte) error {
	*f = Float(math.NaN())
	return json.Unmarshal(text, (*float64)(f)) // which leaves it alone for null
}

// Log adds a line to metrics.jsonl, in one write.
func (d *Dir) Log(step Step) error { return d.unwritable(json.NewEncoder(d.metrics).Encode(step)) }

// Steps reads back the lines that Log has written. A run does not keep them, so that its memory does not grow.
func (d *Dir) Steps() (steps []Step, err error) {
	file, err := os.Open(d.file(Metrics))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for lines := json.NewDecoder(file); lines.More(); {
		var step Step
		if err := lines.Decode(&step); err != nil {
			return nil, fmt.Errorf("reading back %s: %w", file.Name(), err)
		}
		steps = append(steps, step)
	}
	return steps, nil
}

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
		return d.Copy(DamagedMetrics, io.NewSectionReader(old, 0, 1<<62))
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
