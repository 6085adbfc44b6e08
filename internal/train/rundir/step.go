package rundir

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
)

// A Step is one line of metrics.jsonl.
type Step struct {
	Step        int     `json:"step"`  // from 1
	Epoch       int     `json:"epoch"` // from 1
	Loss        Float   `json:"loss"`
	Accuracy    *Float  `json:"accuracy,omitzero"`  // of a classifier
	EvalLoss    *Float  `json:"eval_loss,omitzero"` // after this step, if it was measured
	Tokens      int64   `json:"tokens,omitzero"`    // that a language model predicted in this step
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
