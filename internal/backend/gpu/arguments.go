package gpu

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"reflect"
	"strings"

	"github.com/zeroshard/zeroshard/device"
)

// A kernel's one argument is a Go struct. Its declaration in C and its bytes are both made from that here, so the two
// languages cannot disagree. Fields keep their names, those of an embedded struct are promoted, and pointers are left out.

var scalars = map[reflect.Kind]string{
	reflect.Bool: "bool", reflect.Uint8: "u8", reflect.Int32: "int", reflect.Int: "i64", reflect.Uint64: "u64",
	reflect.Float32: "float", reflect.Float64: "double",
}

// structAlign is that of every struct, Buffer and List included.
const structAlign = 8

// declarations writes each struct once, after those that it contains.
type declarations struct {
	text     strings.Builder
	declared map[reflect.Type]bool
}

// name returns a type's name in C, having declared it.
func (d *declarations) name(t reflect.Type) string {
	switch {
	case scalars[t.Kind()] != "":
		return scalars[t.Kind()]
	case t.Kind() == reflect.Slice:
		return "List<" + d.name(t.Elem()) + ">"
	case t.Kind() != reflect.Struct:
		panic(fmt.Sprintf("gpu: a kernel cannot take a %v", t))
	}
	name := strings.ToUpper(t.Name()[:1]) + t.Name()[1:]
	if !d.declared[t] && t != reflect.TypeFor[device.Buffer]() {
		d.declared[t] = true
		var fields strings.Builder
		d.fields(&fields, t)
		fmt.Fprintf(&d.text, "struct alignas(%d) %s {%s };\n", structAlign, name, &fields)
	}
	return name
}

func (d *declarations) fields(to io.Writer, t reflect.Type) {
	for field := range t.Fields() {
		switch {
		case field.Type.Kind() == reflect.Pointer:
		case field.Anonymous:
			d.fields(to, field.Type)
		case field.Type.Kind() == reflect.Struct: // The word lets a field have the name of a type.
			fmt.Fprintf(to, " struct %s %s;", d.name(field.Type), field.Name)
		default:
			fmt.Fprintf(to, " %s %s;", d.name(field.Type), field.Name)
		}
	}
}

// encode appends a value as C lays it out. A slice's elements are sent to scratch memory.
func (w *Work) encode(to []byte, v reflect.Value) []byte {
	switch v.Kind() {
	case reflect.Bool:
		if v.Bool() {
			return append(to, 1)
		}
		return append(to, 0)
	case reflect.Uint8, reflect.Uint64:
		return appendScalar(to, v.Uint(), int(v.Type().Size()))
	case reflect.Int32, reflect.Int:
		return appendScalar(to, uint64(v.Int()), int(v.Type().Size()))
	case reflect.Float32:
		return appendScalar(to, uint64(math.Float32bits(float32(v.Float()))), 4)
	case reflect.Float64:
		return appendScalar(to, math.Float64bits(v.Float()), 8)
	case reflect.Slice:
		var elements []byte
		for i := range v.Len() {
			elements = w.encode(elements, v.Index(i))
		}
		at := w.Address(w.Scratch(device.Byte, len(elements)))
		w.Must(w.staging.send(at.Slice(len(elements)), elements))
		return appendWords(to, uint64(at), uint64(v.Len()))
	default:
	}
	if v.Type() == reflect.TypeFor[device.Buffer]() {
		b, _ := reflect.TypeAssert[device.Buffer](v)
		return appendWords(to, uint64(w.Address(b)), uint64(b.Len()), uint64(b.DType()))
	}
	return pad(w.encodeFields(pad(to, structAlign), v), structAlign)
}

func (w *Work) encodeFields(to []byte, v reflect.Value) []byte {
	for field, value := range v.Fields() {
		switch {
		case value.Kind() == reflect.Pointer:
		case field.Anonymous:
			to = w.encodeFields(to, value)
		default:
			to = w.encode(to, value)
		}
	}
	return to
}

func appendScalar(to []byte, bits uint64, size int) []byte {
	to = pad(to, size)
	return binary.LittleEndian.AppendUint64(to, bits)[:len(to)+size]
}

func appendWords(to []byte, words ...uint64) []byte {
	for _, word := range words {
		to = appendScalar(to, word, 8)
	}
	return to
}

func pad(to []byte, align int) []byte { return append(to, make([]byte, -len(to)&(align-1))...) }
