package nvidia

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
)

// A Program is NVRTC's handle on some source.
type Program uintptr

// NVRTC is the compiler. Its functions return 0 for a success.
type NVRTC struct {
	Version           func(major, minor *int32) int32                                                 `c:"nvrtcVersion"`
	GetErrorString    func(result int32) string                                                       `c:"nvrtcGetErrorString"`
	CreateProgram     func(p *Program, source, name string, count int32, headers, names **byte) int32 `c:"nvrtcCreateProgram"`
	DestroyProgram    func(p *Program) int32                                                          `c:"nvrtcDestroyProgram"`
	CompileProgram    func(p Program, count int32, options **byte) int32                              `c:"nvrtcCompileProgram"`
	GetProgramLogSize func(p Program, size *uint64) int32                                             `c:"nvrtcGetProgramLogSize"`
	GetProgramLog     func(p Program, log *byte) int32                                                `c:"nvrtcGetProgramLog"`
	GetCUBINSize      func(p Program, size *uint64) int32                                             `c:"nvrtcGetCUBINSize"`
	GetCUBIN          func(p Program, image *byte) int32                                              `c:"nvrtcGetCUBIN"`
}

// LoadNVRTC loads the compiler, once.
func LoadNVRTC() (*NVRTC, error) { return loadNVRTC() }

var loadNVRTC = sync.OnceValues(func() (*NVRTC, error) { return bindFromToolkit[NVRTC]("NVRTC", "libnvrtc") })

// OpenNVRTC loads the compiler in a file, with no regard to any driver.
func OpenNVRTC(file string) (*NVRTC, error) { return Bind[NVRTC]("NVRTC", "check its path", file) }

// Compile returns a source's machine code, and any warnings.
func (n *NVRTC) Compile(name, source string, options []string) (image []byte, warnings string, err error) {
	var p Program
	if result := n.CreateProgram(&p, source, name, 0, nil, nil); result != 0 {
		return nil, "", fmt.Errorf("compiling %s: %s", name, n.GetErrorString(result))
	}
	defer n.DestroyProgram(&p)
	texts := make([]*byte, len(options))
	for i, option := range options {
		texts[i] = &[]byte(option + "\x00")[0]
	}
	fetch := func(size func(Program, *uint64) int32, get func(Program, *byte) int32) []byte {
		var n uint64
		if size(p, &n) != 0 || n == 0 {
			return nil
		}
		if data := make([]byte, n); get(p, &data[0]) == 0 {
			return data
		}
		return nil
	}
	result := n.CompileProgram(p, int32(len(texts)), &texts[0])
	runtime.KeepAlive(texts)
	log := strings.Trim(string(fetch(n.GetProgramLogSize, n.GetProgramLog)), "\x00\n")
	if image = fetch(n.GetCUBINSize, n.GetCUBIN); result != 0 || image == nil {
		return nil, "", fmt.Errorf("compiling %s: %s: %s", name, n.GetErrorString(result), log)
	}
	return image, log, nil
}
