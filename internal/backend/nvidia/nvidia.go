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

// Bind fills in a library's functions from the first of its files that the system's loader finds.
func Bind[Library any](what, remedy string, files ...string) (*Library, error) {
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

// bindFromToolkit is Bind for a library that comes with CUDA. A machine may have several of those, and one that is newer
// than its driver loads, but cannot run.
func bindFromToolkit[Library any](what, stem string) (*Library, error) {
	const oldest, newest = 12, 13
	driver, err := LoadDriver()
	if err != nil {
		return nil, err
	}
	var version int32
	if err := driver.DriverGetVersion(&version).Err(); err != nil {
		return nil, err
	}
	var majors, files []string
	for major := min(version/1000, newest); major >= oldest; major-- {
		majors, files = append(majors, fmt.Sprint(major)), append(files, fmt.Sprint(stem, ".so.", major))
	}
	if files == nil {
		return nil, fmt.Errorf("NVIDIA's driver is for CUDA %d: install one for CUDA %d or later", version/1000, oldest)
	}
	remedy := fmt.Sprintf("install that of CUDA %s, to suit the driver, and put its folder in LD_LIBRARY_PATH", strings.Join(majors, " or "))
	return Bind[Library](what, remedy, files...)
}

// Preload loads a library by its path, after which the system finds it by its name.
func Preload(path string) error {
	_, err := open(path)
	return err
}
