package nvidia_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
)

var libraries = []reflect.Type{
	reflect.TypeFor[nvidia.BLAS](),
	reflect.TypeFor[nvidia.Driver](),
	reflect.TypeFor[nvidia.NCCL](),
	reflect.TypeFor[nvidia.NVRTC](),
}

// checks says when a type of Go's, as describe writes it, may be passed for one of C's.
const checks = `
#include <cublas_v2.h>
#include <cuda.h>
#include <nccl.h>
#include <nvrtc.h>
#include <string_view>
#include <type_traits>
using namespace std;

struct Handle {};
struct Anything {};
template <size_t> struct Record {};

template <class Go, class C> constexpr bool fits() {
  using Target = remove_cv_t<remove_pointer_t<C>>;
  if constexpr (is_same_v<Go, Handle> || is_same_v<Go, Anything*>) return is_pointer_v<C>;
  else if constexpr (is_same_v<Go, unsigned char*>) return is_pointer_v<C> && (is_void_v<Target> || is_same_v<Target, char>);
  else if constexpr (is_pointer_v<Go> && is_pointer_v<C> && is_void_v<Target>) return true;
  else if constexpr (is_pointer_v<Go> && is_pointer_v<C>) return fits<remove_pointer_t<Go>, Target>();
  else if constexpr (is_class_v<C>) return is_same_v<Go, Record<sizeof(C)>>;
  else if constexpr (is_enum_v<C>) return is_integral_v<Go> && sizeof(Go) == sizeof(C);
  else return is_arithmetic_v<C> && sizeof(Go) == sizeof(C) && is_signed_v<Go> == is_signed_v<C> && is_integral_v<Go> == is_integral_v<C>;
}

template <class R, class... Args> struct Binding {
  template <class S, class... Params> static constexpr bool suits(S (*)(Params...)) { return fits<R, S>() && (fits<Args, Params>() && ...); }
};

#define QUOTED(name) #name
#define EXPANDED(name) string_view(QUOTED(name))
`

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Uintptr:
		return "Handle"
	case reflect.UnsafePointer:
		return "Anything*"
	case reflect.String:
		return "uint8_t*"
	case reflect.Pointer:
		return describe(t.Elem()) + "*"
	case reflect.Struct, reflect.Array:
		return fmt.Sprintf("Record<%d>", t.Size())
	case reflect.Float32:
		return "float"
	default:
		return t.Kind().String() + "_t"
	}
}

// bindingCheck also insists on the version of the function that the header's macros choose.
func bindingCheck(symbol string, function reflect.Type) string {
	signature := []string{describe(function.Out(0))}
	for in := range function.Ins() {
		signature = append(signature, describe(in))
	}
	plain, _, _ := strings.Cut(symbol, "_v")
	return fmt.Sprintf("static_assert(Binding<%s>::suits(%s) && EXPANDED(%s) == %q);\n", strings.Join(signature, ", "), symbol, plain, symbol)
}

func compile(t *testing.T, assertions string) (complaints string) {
	includes, _ := gputest.Toolkit(t)
	command := exec.Command("g++", append(includes, "-std=c++20", "-fsyntax-only", "-x", "c++", "-")...)
	command.Stdin = strings.NewReader(checks + assertions)
	output, err := command.CombinedOutput()
	if err != nil {
		return fmt.Sprintf("%v\n%s", err, output)
	}
	return ""
}

func TestBindingsAgreeWithNVIDIAsHeaders(t *testing.T) {
	var assertions strings.Builder
	unchecked := 0
	files, _ := filepath.Glob("*.go")
	for _, name := range files {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			if field, ok := node.(*ast.Field); ok && field.Tag != nil {
				unchecked++
			}
			if spec, ok := node.(*ast.ValueSpec); ok && spec.Names[0].IsExported() {
				require.NotNil(t, spec.Comment, "%s lacks its name in C", spec.Names[0])
				fmt.Fprintf(&assertions, "static_assert(%s == (%s));\n", types.ExprString(spec.Values[0]), strings.TrimSpace(spec.Comment.Text()))
			}
		}
	}
	for _, library := range libraries {
		for field := range library.Fields() {
			assertions.WriteString(bindingCheck(field.Tag.Get("c"), field.Type))
			unchecked--
		}
	}
	assert.Zero(t, unchecked, "a library is missing from the list")
	assert.Empty(t, compile(t, assertions.String()))
}

func TestAWrongBindingIsCaught(t *testing.T) {
	complaints := compile(t, ""+
		bindingCheck("cuMemAlloc_v2", reflect.TypeFor[func(*uint64, uint32) int32]())+
		bindingCheck("cuMemAlloc_v2", reflect.TypeFor[func(*uint32, uint64) int32]())+
		bindingCheck("cuMemAlloc", reflect.TypeFor[func(*uint64, uint64) int32]())+
		bindingCheck("cuMemAlloc_v2", reflect.TypeFor[func(*uint64, uint64) int32]()))
	assert.Equal(t, 3, strings.Count(complaints, "static assertion failed"), complaints)
}
