// Package nvidia binds NVIDIA's libraries, which it loads at run time.
//
// A library is a struct with a field for each function, whose tag is its symbol. A constant's comment is its name in C.
// A test checks both against NVIDIA's headers.
package nvidia

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/ebitengine/purego"
)

// bind fills in a library's functions from the first of its files that the system's loader finds.
func bind[Library any](what, remedy string, files ...string) (*Library, error) {
	var causes []string
	for _, file := range files {
		lookUp, err := open(file)
		if err != nil {
			causes = append(causes, err.Error())
			continue
		}
		library := new(Library)
		for field, function := range reflect.ValueOf(library).Elem().Fields() {
			address := lookUp(field.Tag.Get("c"))
			if address == 0 {
				return nil, fmt.Errorf("%s is too old: %s lacks %s", what, file, field.Tag.Get("c"))
			}
			purego.RegisterFunc(function.Addr().Interface(), address)
		}
		return library, nil
	}
	return nil, fmt.Errorf("cannot load %s: %s (%s)", what, remedy, strings.Join(causes, "; "))
}

// fromToolkit is the remedy for a library that comes with the CUDA toolkit.
const fromToolkit = "install that of CUDA 12 or 13, and put its folder in LD_LIBRARY_PATH"

// Preload loads a library by its path, after which the system finds it by its name.
func Preload(path string) error {
	_, err := open(path)
	return err
}
