// Command library is the engine as a C shared library, for the Python package: see internal/bridge.
package main

// #include <stdint.h>
// #include <stdlib.h>
import "C"

import (
	"unsafe"

	"github.com/zeroshard/zeroshard/internal/bridge"
)

var server bridge.Server

// zeroshardCall returns a reply, which the caller gives to zeroshardFree.
//
//export zeroshardCall
func zeroshardCall(method *C.char, target C.int64_t, args *C.char) *C.char {
	return C.CString(string(server.Serve(C.GoString(method), int64(target), []byte(C.GoString(args)))))
}

//export zeroshardFree
func zeroshardFree(reply *C.char) { C.free(unsafe.Pointer(reply)) }

func main() {}
