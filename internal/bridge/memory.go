package bridge

import (
	"fmt"
	"strconv"
	"unsafe"

	"github.com/zeroshard/zeroshard/device"
)

// An address is that of host memory which Python keeps alive. Zero is none.
type address uintptr

func addressOf(b device.Buffer) address { return address(uintptr(b.UnsafePointer())) }

func (a address) bytes(n int) []byte {
	first := *(**byte)(unsafe.Pointer(&a)) // The memory is not Go's, so the collector need not know of it.
	return unsafe.Slice(first, n)
}

func (a address) buffer(t dtype, n int) device.Buffer {
	if a == 0 {
		return device.Buffer{}
	}
	return device.Bytes(a.bytes(n * device.DType(t).Size())).As(device.DType(t))
}

// A dtype is a floating type, by its name.
type dtype device.DType

func (t *dtype) UnmarshalText(name []byte) error {
	for _, known := range []device.DType{device.Float32, device.BFloat16, device.Float16} {
		if known.String() == string(name) {
			*t = dtype(known)
			return nil
		}
	}
	return fmt.Errorf("the type %s is not float32, bfloat16 or float16", name)
}

// A number is written as text, since JSON has no infinity and no NaN.
type number float64

func (n number) MarshalText() ([]byte, error) {
	return strconv.AppendFloat(nil, float64(n), 'g', -1, 64), nil
}

func (n *number) UnmarshalText(text []byte) error {
	value, err := strconv.ParseFloat(string(text), 64)
	*n = number(value)
	return err
}
