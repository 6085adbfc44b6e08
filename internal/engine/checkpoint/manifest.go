package checkpoint

import (
	"encoding/json"
	"fmt"

	"github.com/zeroshard/zeroshard/device"
)

// A Manifest says what a checkpoint holds.
type Manifest struct {
	Save      int                `json:"save"`                 // counts the folder's saves
	Steps     int                `json:"steps"`                // taken, which is the schedule's position
	Skips     int                `json:"skips"`                // steps skipped in a row
	LossScale *LossScale         `json:"loss_scale,omitempty"` // nil unless it is dynamic
	Rates     map[string]float64 `json:"rates,omitempty"`      // by group: the learning rates that the caller set
	Params    []Param            `json:"parameters,omitempty"`
	Files     []File             `json:"files"` // by rank
}

// A LossScale is the state of dynamic loss scaling.
type LossScale struct {
	Scale     float64 `json:"scale"`
	GoodSteps int     `json:"good_steps"`
	Overflows int     `json:"overflows"`
}

// A Param describes one parameter.
type Param struct {
	Name    string       `json:"name"`
	Shape   []int        `json:"shape"`
	Kind    string       `json:"kind"` // "dense", "sparse" or "buffer"
	Frozen  bool         `json:"frozen"`
	DType   device.DType `json:"-"` // of its stored weights
	Updates int          `json:"updates"`
	State   []string     `json:"state,omitempty"` // names its float32 optimizer planes
}

// A File describes one rank's file.
type File struct {
	Size        int64  `json:"size"`
	Pieces      int    `json:"pieces"`
	TailAt      int64  `json:"tail_at"`
	IndexAt     int64  `json:"index_at"`
	Checksum    uint32 `json:"checksum"`    // of the tail
	ValueBytes  int64  `json:"value_bytes"` // of all its spans of parameters
	SharedBytes int    `json:"shared_bytes"`
	OwnBytes    int    `json:"own_bytes"`
}

// A Span is elements Lo up to Hi of a plane of Params[Param]. Plane 0 is the weights, and 1+i is State[i].
type Span struct{ Param, Plane, Lo, Hi int }

// Len returns the number of elements in each plane.
func (p Param) Len() int {
	n := 1
	for _, d := range p.Shape {
		n *= d
	}
	return n
}

const weightsPlane = "weights"

func (p Param) planes() int { return 1 + len(p.State) }

func (p Param) plane(i int) (name string, t device.DType) {
	if i == 0 {
		return weightsPlane, p.DType
	}
	return p.State[i-1], device.Float32
}

func (p Param) valueBytes() int64 {
	return int64(p.Len()) * int64(p.DType.Size()+len(p.State)*device.Float32.Size())
}

// paramJSON is a Param with its type by name.
type paramJSON struct {
	paramFields
	DType string `json:"dtype"`
}

type paramFields Param

// MarshalJSON implements json.Marshaler.
func (p Param) MarshalJSON() ([]byte, error) {
	p.Shape = append([]int{}, p.Shape...) // a scalar's is [], not null
	return marshal(paramJSON{paramFields(p), p.DType.String()}, "")
}

// UnmarshalJSON implements json.Unmarshaler.
func (p *Param) UnmarshalJSON(text []byte) error {
	var read paramJSON
	if err := json.Unmarshal(text, &read); err != nil {
		return err
	}
	*p = Param(read.paramFields)
	for _, p.DType = range []device.DType{device.Float32, device.BFloat16, device.Float16} {
		if p.DType.String() == read.DType {
			return nil
		}
	}
	return fmt.Errorf("parameter %.80q has the unknown type %.20q", p.Name, read.DType)
}
