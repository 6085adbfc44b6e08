package train

import (
	"errors"
	"maps"
	"slices"

	"github.com/zeroshard/zeroshard/internal/rundir"
)

// Flags are those of a command line: by name, with its dashes, each value as it was written.
type Flags map[string][]string

// Last returns the value that counts, of a flag that is there and takes only one.
func (f Flags) Last(name string) string { return f[name][len(f[name])-1] }

// Args returns the flags as arguments, in order of name.
func (f Flags) Args() (args []string) {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		for _, value := range f[name] {
			args = append(args, name+"="+value)
		}
	}
	return args
}

// SavedFlags returns the flags that a run's checkpoint remembers. Unless trainer is empty, the run must be that one's.
func SavedFlags(out, trainer string) (Flags, error) {
	c, err := rundir.CheckpointIn(out).Open()
	if err != nil {
		return nil, err
	}
	defer c.Close()
	s, err := readState(c, trainer)
	switch {
	case err != nil:
		return nil, err
	case s.Flags == nil:
		return nil, errors.New("the checkpoint has no record of its flags")
	}
	return s.Flags, nil
}

// flagsAfter returns those that a checkpoint remembers. A --steps that has been reached is not among them, so that
// resuming goes on beyond it.
func (s Settings) flagsAfter(step int) Flags {
	flags := maps.Clone(s.Flags)
	if step >= s.Steps {
		delete(flags, "--steps")
	}
	return flags
}
