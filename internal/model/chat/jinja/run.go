package jinja

import (
	"errors"
	"fmt"
	"time"

	engine "github.com/ardanlabs/jinja"
)

// The bounds of one rendering.
const (
	maxTextBytes = 4 << 20  // of one value, and of all that is written
	maxWork      = 64 << 20 // bytes stored, plus tags that each pass of a loop or a macro may run
	maxDepth     = 64       // of macro calls, and of a value's nesting
	maxRange     = 100_000  // as in Jinja's sandbox
	itemBytes    = 32       // what a value takes beside its text
	stepWork     = 64
)

var (
	errTooLong = fmt.Errorf("the text is over the limit of %d MiB", maxTextBytes>>20)
	errTooDeep = fmt.Errorf("values or macros are nested over the limit of %d levels", maxDepth)
	errRunaway = errors.New("it was stopped for running too long")
)

type (
	value    = engine.Value
	function = func(args []value, named map[string]value) (value, error)
)

// A run keeps one rendering within its bounds.
type run struct {
	now                  time.Time
	written, work, depth int
}

func (r *run) functions() map[string]value {
	scope := map[string]value{"__generation": engine.NewString(replyStart), "__endgeneration": engine.NewString(replyEnd)}
	scope["__spread"] = engine.NewCallable("spread", spread)
	for name, f := range filters {
		scope["__"+name] = engine.NewCallable(name, f)
	}
	for name, f := range exactFilters {
		scope["__"+name] = engine.NewCallable(name, func(args []value, named map[string]value) (value, error) { return f(args, named), nil })
	}
	for name := range dictMethods {
		scope["__"+name] = engine.NewCallable(name, dictMethod(name))
	}
	for name, f := range map[string]func([]value) (value, error){
		"__write": r.write, "__keep": r.keep, "__enter": r.enter, "range": r.count,
		"__leave": func([]value) (value, error) { r.depth--; return value{}, nil },
		"__step":  func(args []value) (value, error) { return value{}, r.spend(stepWork + int(args[0].AsInt())) },
		"__refuse": func(args []value) (value, error) {
			return value{}, fmt.Errorf("%s is not supported", args[1].AsString())
		},
		"raise_exception": func(args []value) (value, error) {
			return value{}, fmt.Errorf("it refuses the conversation: %.200q", args[0].AsString())
		},
		"strftime_now": func(args []value) (value, error) { return strftime(r.now, args[0].AsString()) },
	} {
		scope[name] = engine.NewCallable(name, func(args []value, _ map[string]value) (value, error) { return f(args) })
	}
	return scope
}

func (r *run) spend(work int) error {
	if r.work += work; r.work > maxWork {
		return errRunaway
	}
	return nil
}

func (r *run) write(args []value) (value, error) {
	text, err := str(args[0])
	if r.written += len(text); r.written > maxTextBytes {
		return value{}, errTooLong
	}
	return engine.NewString(text), err
}

// keep passes on a value that is about to be stored, in a namespace if the second argument is one.
func (r *run) keep(args []value) (value, error) {
	size := 0
	var weigh func(v value, depth int) error
	weigh = func(v value, depth int) error {
		if size += itemBytes; v.IsString() {
			size += len(v.AsString())
		}
		if size > maxTextBytes {
			return errTooLong
		}
		if depth > maxDepth || v.IsDict() && args[1].IsDict() && v.AsDict() == args[1].AsDict() {
			return errTooDeep
		}
		for _, item := range contents(v) {
			if err := weigh(item, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	if err := weigh(args[0], 0); err != nil {
		return value{}, err
	}
	return args[0], r.spend(size)
}

// enter starts a macro, given the list of its arguments.
func (r *run) enter(args []value) (value, error) {
	if r.depth++; r.depth > maxDepth {
		return value{}, errTooDeep
	}
	_, err := r.keep([]value{args[0], engine.None()})
	return value{}, err
}

// count is Python's range.
func (r *run) count(args []value) (value, error) {
	from, to, step := int64(0), args[0].AsInt(), int64(1)
	if len(args) > 1 {
		from, to = to, args[1].AsInt()
	}
	if len(args) > 2 {
		step = args[2].AsInt()
	}
	var items []value
	for i := from; step >= 0 && i < to || step < 0 && i > to; i += step {
		if len(items) == maxRange {
			return value{}, fmt.Errorf("a range is over the limit of %d numbers", maxRange)
		}
		items = append(items, engine.NewInt(i))
	}
	return engine.NewList(items), r.spend(itemBytes * len(items))
}
