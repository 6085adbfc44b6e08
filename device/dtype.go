package device

import "fmt"

// A DType is the type of a buffer's elements. In a setting, the zero DType means "the default".
type DType uint8

// The element types.
const (
	Float32 DType = iota + 1
	BFloat16
	Float16
	Int32
	Byte
)

var dtypes = [...]struct {
	name string
	size int
}{
	Float32:  {"float32", 4},
	BFloat16: {"bfloat16", 2},
	Float16:  {"float16", 2},
	Int32:    {"int32", 4},
	Byte:     {"byte", 1},
}

func (t DType) valid() bool { return t > 0 && int(t) < len(dtypes) }

// Size returns the bytes in one element, or 0 if t is not one of the element types.
func (t DType) Size() int {
	if !t.valid() {
		return 0
	}
	return dtypes[t].size
}

// IsFloat reports whether t is Float32, BFloat16 or Float16.
func (t DType) IsFloat() bool { return t == Float32 || t == BFloat16 || t == Float16 }

// String returns the type's name, such as "bfloat16".
func (t DType) String() string {
	if !t.valid() {
		return fmt.Sprintf("DType(%d)", uint8(t))
	}
	return dtypes[t].name
}
