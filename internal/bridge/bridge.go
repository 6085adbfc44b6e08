// Package bridge is the engine as the Python package sees it: requests and replies in JSON, which name memory by its
// address and objects by a number. Both sides ship together, so the protocol is promised to nobody.
//
// Python can be interrupted between any two requests. So what must come in pairs, a pass's Begin and End or a lease and
// its release, is kept here, and ended by the next request that needs it ended.
package bridge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/zeroshard/zeroshard/internal/fault"
)

// A Server answers requests from any number of threads. Those for one engine must come one at a time.
type Server struct {
	objects sync.Map
	last    atomic.Int64
}

// A handle names an object of a Server.
type handle int64

// ctx never ends, since that would lose the engine. Ctrl-C comes between requests, or fails an exchange.
var ctx = context.Background()

type method func(s *Server, target handle, args []byte) (any, error)

var methods = map[string]method{
	"check":   query((*Server).checkSettings),
	"tensors": query((*Server).listTensors),
	"fetch":   command((*Server).fetchTensors),
	"shared":  query((*Server).readShared),
	"openmp":  command((*Server).useOpenMP),
	"join":    query((*Server).join),
	"pool":    query((*Server).newPool),
	"start":   query((*Server).start),
	"free":    func(s *Server, target handle, _ []byte) (any, error) { return nil, s.free(target) },

	"stats": query((*pool).stats),

	"sum":    query((*group).sum),
	"attend": command((*group).attend),
	"finish": command((*group).finish),

	"add":       command((*engine).add),
	"end":       query((*engine).end),
	"drop":      command((*engine).drop),
	"grad_norm": query((*engine).gradNorm),
	"step":      query((*engine).step),
	"updates":   query((*engine).updates),
	"scale":     query((*engine).scale),
	"set_scale": command((*engine).setScale),
	"acquire":   query((*engine).acquire),
	"release":   command((*engine).release),
	"read":      command((*engine).read),
	"write":     command((*engine).write),
	"save":      command((*engine).save),
	"load":      command((*engine).load),
	"close":     command((*engine).close),
}

// none is the arguments, or the result, of a method that has none.
type none struct{}

// query serves a method that has a result. Its receiver is the Server itself, or the object that a request names.
func query[T, A, R any](f func(T, A) (R, error)) method {
	return func(s *Server, target handle, text []byte) (any, error) {
		receiver, err := find[T](s, target)
		if err != nil {
			return nil, err
		}
		var args A
		if err := json.Unmarshal(text, &args); err != nil {
			return nil, err
		}
		return f(receiver, args)
	}
}

// command is query for a method that has no result.
func command[T, A any](f func(T, A) error) method {
	return query(func(receiver T, args A) (none, error) { return none{}, f(receiver, args) })
}

// A reply has a result or an error.
type reply struct {
	Result json.RawMessage `json:"result,omitempty"`
	Error  string          `json:"error,omitempty"`
	Kind   fault.Kind      `json:"kind,omitempty"` // of the error: Python picks its exception and its remedy by this
}

// The kinds of error besides the engine's refusals.
const (
	missingFile fault.Kind = "missing file"
	badArgument fault.Kind = "bad argument"
)

// An argumentError is the fault of a value that the script gave.
type argumentError struct{ error }

func failure(err error) reply {
	r := reply{Error: err.Error()}
	switch refusal, refused := errors.AsType[*fault.Refusal](err); {
	case refused:
		r.Error, r.Kind = strings.Replace(r.Error, refusal.Error(), refusal.Cause, 1), refusal.Kind
	case errors.As(err, new(argumentError)):
		r.Kind = badArgument
	case errors.Is(err, fs.ErrNotExist):
		r.Kind = missingFile
	}
	return r
}

// Serve carries out a request. A panic is an error like any other.
func (s *Server) Serve(name string, target int64, args []byte) []byte {
	var r reply
	if err := fault.Recover(func() error {
		if methods[name] == nil {
			return fmt.Errorf("there is no method %q", name)
		}
		result, err := methods[name](s, handle(target), args)
		if err == nil {
			r.Result, err = json.Marshal(result)
		}
		return err
	}); err != nil {
		r = failure(err)
	}
	text, _ := json.Marshal(r) // It has nothing that could fail.
	return text
}

// An object is freed without waiting for anything.
type object interface{ free() }

func (s *Server) keep(o object) handle {
	h := handle(s.last.Add(1))
	s.objects.Store(h, o)
	return h
}

// find returns an object by its handle, or the Server itself if that is a T.
func find[T any](s *Server, h handle) (T, error) {
	if self, ok := any(s).(T); ok {
		return self, nil
	}
	found, _ := s.objects.Load(h)
	object, ok := found.(T)
	if !ok {
		return object, fmt.Errorf("the %T numbered %d has been freed", object, h)
	}
	return object, nil
}

func (s *Server) free(h handle) error {
	o, err := find[object](s, h)
	if err == nil {
		s.objects.Delete(h)
		o.free()
	}
	return err
}
