package checkpoint

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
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
	Omitted   []Reference        `json:"omitted,omitempty"`
	Files     []File             `json:"files"` // by rank
}

// version returns the earliest of the format that has all that m uses, so that as many programs as can will read it.
func (m Manifest) version() int {
	if len(m.Omitted) > 0 || slices.ContainsFunc(m.Params, Param.quantised) {
		return 2
	}
	return 1
}

// A Reference stands for a frozen parameter whose weights a checkpoint leaves in their source.
type Reference struct {
	Name     string `json:"name"`
	Shape    []int  `json:"shape"`
	Source   string `json:"source"`
	Checksum uint32 `json:"checksum"` // of the bytes there
	DType    string `json:"dtype"`    // there
}

// Refer returns the reference to weights in a source.
func Refer(name string, shape []int, source chunk.Source, checksum uint32) Reference {
	return Reference{name, append([]int{}, shape...), source.Name, checksum, source.DType.String()}
}

// Check returns an error unless the weights that are at hand are those that r stands for.
func (r Reference) Check(atHand Reference) error {
	if r.Checksum != atHand.Checksum || r.DType != atHand.DType || !slices.Equal(r.Shape, atHand.Shape) {
		return fmt.Errorf("it was saved with %q from %.4096q, and that in %s has other values", r.Name, r.Source, atHand.Source)
	}
	return nil
}

// A LossScale is the state of dynamic loss scaling.
type LossScale struct {
	Scale     float64 `json:"scale"`
	GoodSteps int     `json:"good_steps"`
	Overflows int     `json:"overflows"`
}

// A Param describes one parameter.
type Param struct {
	Name       string           `json:"name"`
	Shape      []int            `json:"shape"`
	Kind       string           `json:"kind"` // "dense", "sparse" or "buffer"
	Frozen     bool             `json:"frozen"`
	DType      device.DType     `json:"-"` // of its stored weights
	Updates    int              `json:"updates"`
	State      []string         `json:"state,omitempty"` // names its optimizer planes
	StateTypes chunk.StateTypes `json:"-"`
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
	return p.State[i-1], p.StateTypes.Of(i - 1)
}

func (p Param) quantised() bool { return p.DType.IsQuantised() || p.StateTypes != chunk.StateTypes{} }

func (p Param) valueBytes() (bytes int64) {
	for i := range p.planes() {
		_, t := p.plane(i)
		bytes += int64(t.Bytes(p.Len()))
	}
	return bytes
}

// paramJSON is a Param with its types by name.
type paramJSON struct {
	paramFields
	DType       string   `json:"dtype"`
	StateDTypes []string `json:"state_dtypes,omitempty"`
}

type paramFields Param

// MarshalJSON implements json.Marshaler.
func (p Param) MarshalJSON() ([]byte, error) {
	p.Shape = append([]int{}, p.Shape...) // a scalar's is [], not null
	text := paramJSON{paramFields: paramFields(p), DType: p.DType.String()}
	for i := 0; i < len(p.State) && p.StateTypes != (chunk.StateTypes{}); i++ {
		text.StateDTypes = append(text.StateDTypes, p.StateTypes.Of(i).String())
	}
	return marshal(text, "")
}

// UnmarshalJSON implements json.Unmarshaler.
func (p *Param) UnmarshalJSON(text []byte) error {
	var read paramJSON
	if err := json.Unmarshal(text, &read); err != nil {
		return err
	}
	*p = Param(read.paramFields)
	if slices.Equal(read.StateDTypes, []string{"mean8", "variance8"}) && len(p.State) == 2 {
		p.StateTypes = chunk.StateTypes{device.Mean8, device.Variance8}
	} else if read.StateDTypes != nil {
		return fmt.Errorf("parameter %.80q has state of the unknown types %.20q", p.Name, read.StateDTypes)
	}
	for _, p.DType = range []device.DType{device.Float32, device.BFloat16, device.Float16, device.NF4} {
		if p.DType.String() == read.DType {
			return nil
		}
	}
	return fmt.Errorf("parameter %.80q has the unknown type %.20q", p.Name, read.DType)
}
