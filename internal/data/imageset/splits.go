package imageset

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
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

// dataSetFolder returns that of the data set that a file is part of: its own, or the one above if that names a split.
func dataSetFolder(file string) string {
	dir := path.Dir(file)
	if splitWord(path.Base(dir)) != "" {
		return path.Dir(dir)
	}
	return dir
}

func (b *builder) several(one, other string) error {
	return fmt.Errorf("%s holds more than one data set (%q, %q); name a folder that holds only one", b.Name, one, other)
}

// isParquet leaves out the table of captions that the hub's folders of pictures may have.
func isParquet(name string) bool {
	return (path.Ext(name) == ".parquet" || path.Ext(name) == ".parq") && name != "metadata.parquet"
}

var shardCount = regexp.MustCompile(`-\d+-of-(\d+)`)

// shardsOf returns the Parquet files of a split, or all of them if split is "".
func (b *builder) shardsOf(files []string, split Split) ([]string, error) {
	groups := map[string][]string{}
	var names []string
	for _, file := range files {
		name := splitName(file)
		if groups[name] = append(groups[name], file); name != "" && len(groups[name]) == 1 {
			names = append(names, name)
		}
	}
	considered := files
	if names != nil {
		considered = slices.DeleteFunc(slices.Clone(files), func(file string) bool { return splitName(file) == "" })
	}
	for _, file := range considered {
		if dataSetFolder(file) != dataSetFolder(considered[0]) {
			return nil, b.several(considered[0], file)
		}
	}
	switch {
	case split == "", names == nil && split == Train:
		return files, nil
	case names == nil:
		return nil, b.unsplit()
	}
	name, err := b.choose(split, names)
	if err == nil && groups[""] != nil {
		b.note("%s: passed over Parquet files that name no split for training or testing: %s.", b.Name, some(groups[""]))
	}
	return groups[name], err
}

// splitName returns what a file's folder or its own name calls its split, without the number of its shard, or "".
func splitName(file string) string {
	if folder := path.Base(path.Dir(file)); splitWord(folder) != "" {
		return folder
	}
	name := strings.ToLower(strings.TrimSuffix(path.Base(file), path.Ext(file)))
	word := splitWord(name)
	if word == "" {
		return ""
	}
	end := strings.LastIndex(name, word)
	if digit := strings.IndexAny(name[end:], "0123456789"); digit >= 0 {
		name = name[:end+digit]
	}
	return strings.TrimRight(name, "-_. ")
}

// countShards tells the user if a download is not whole.
func (b *builder) countShards(files []string) {
	if match := shardCount.FindStringSubmatch(path.Base(files[0])); match != nil {
		if promised, _ := strconv.Atoi(match[1]); promised != len(files) {
			b.note("%s is one of %d files by its name, but the number that are read is %d.", b.path(files[0]), promised, len(files))
		}
	}
}
