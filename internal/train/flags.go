package train

import (
	"errors"
	"maps"
	"slices"

	"github.com/zeroshard/zeroshard/internal/train/rundir"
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
//
// A --steps that has been reached is left out, so that resuming goes beyond it. But a run that has yet to write its
// summary keeps it if it is to go on as it was.
func SavedFlags(out, trainer string, asItWas bool) (Flags, error) {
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
	case s.AtSteps && (!asItWas || rundir.Has(out, rundir.Summary)):
		delete(s.Flags, "--steps")
	}
	return s.Flags, nil
}
