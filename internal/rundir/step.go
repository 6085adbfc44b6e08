package rundir

import (
	"encoding/json"
	"math"
)

// A Step is one line of metrics.jsonl.
type Step struct {
	Step      int     `json:"step"`  // from 1
	Epoch     int     `json:"epoch"` // from 1
	Loss      Float   `json:"loss"`
	Accuracy  *Float  `json:"accuracy,omitzero"`  // of a classifier
	EvalLoss  *Float  `json:"eval_loss,omitzero"` // after this step, if it was measured
	Tokens    int64   `json:"tokens,omitzero"`    // that a language model predicted in this step
	GradNorm  Float   `json:"grad_norm"`
	LR        Float   `json:"lr"`
	LossScale Float   `json:"loss_scale"`
	Skipped   bool    `json:"skipped"`
	Seconds   float64 `json:"seconds"` // that this step took
	HostBytes int64   `json:"host_bytes"`
	DiskBytes int64   `json:"disk_bytes"`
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
