package imageset

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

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
		if home(file) != home(considered[0]) {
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
