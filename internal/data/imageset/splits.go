package imageset

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"
)

// splitWords are the words that name each split, best first.
var splitWords = map[Split][]string{
	Train: {"train", "training"},
	Test:  {"val", "valid", "validation", "test", "testing"},
}

// splitWord returns the last word of a name that names a split, as in seg_train or test-00000-of-00001, or "".
func splitWord(name string) string {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) })
	for _, word := range slices.Backward(words) {
		if slices.Contains(splitWords[Train], word) || slices.Contains(splitWords[Test], word) {
			return word
		}
	}
	return ""
}

func isBare(name string) bool { return strings.EqualFold(name, splitWord(name)) }

// namesOf returns those of some names that name a split, best first. The bare word is better than any longer name.
func namesOf(split Split, names []string) (found []string) {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return splitWord(name) == "" }) // most are classes
	for _, bare := range []bool{true, false} {
		for _, word := range splitWords[split] {
			for _, name := range names {
				if splitWord(name) == word && isBare(name) == bare {
					found = append(found, name)
				}
			}
		}
	}
	return found
}

// choose returns the best name for a split, and tells the user of any others.
func (b *builder) choose(split Split, names []string) (string, error) {
	found := namesOf(split, names)
	if found == nil {
		return "", noSplit{fmt.Errorf("%s has no %s images, only %s; name data that has a split called %s",
			b.Name, split, some(names), strings.Join(splitWords[split], " or "))}
	}
	if len(found) > 1 {
		b.note("%s: %q is taken as the %s split, not %s.", b.Name, found[0], split, some(found[1:]))
	}
	return found[0], nil
}

// whole is the error for the Test split of data that has no splits.
type whole struct{ noSplit }

func (b *builder) unsplit() error {
	return whole{noSplit{fmt.Errorf("%s is not divided into splits, so it has no test images", b.Name)}}
}

// home returns the folder of the data set that a file is part of: its own, or the one above if that names a split.
func home(file string) string {
	dir := path.Dir(file)
	if splitWord(path.Base(dir)) != "" {
		return path.Dir(dir)
	}
	return dir
}

func (b *builder) several(one, other string) error {
	return fmt.Errorf("%s holds more than one data set (%q, %q); name a folder that holds only one", b.Name, one, other)
}
