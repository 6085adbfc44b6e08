package safetensors

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/format/plaintext"
)

const indexName = "model" + IndexSuffix

type files = map[string]string

func holding(t *testing.T, names ...string) string {
	t.Helper()
	var tensors []Tensor
	for _, name := range names {
		tensors = append(tensors, counting(name, 1, 3))
	}
	var buf bytes.Buffer
	require.NoError(t, Write(&buf, tensors))
	return buf.String()
}

func folderOf(t *testing.T, content files) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range content {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func mapping(pairs string) string {
	return `{"metadata":{"total_size":1},"weight_map":{` + pairs + "}}\r\n"
}

func TestOneFileOrMany(t *testing.T) {
	index := mapping(`"a":"one","b":"two","c":"one"`)
	for name, content := range map[string]files{
		"one":                 {"model.safetensors": holding(t, "a", "b", "c")},
		"one before an index": {"model.safetensors": holding(t, "a", "b", "c"), indexName: "stale"},
		"many":                {indexName: index, "one": holding(t, "c", "a"), "two": holding(t, "b")},
		"an edited index":     {indexName: string(plaintext.BOM) + index, "one": holding(t, "c", "a"), "two": holding(t, "b")},
	} {
		f, err := OpenFolder(folderOf(t, content), "model")
		require.NoError(t, err, name)
		assert.Equal(t, []string{"a", "b", "c"}, f.Names())
		read, err := f.Floats("b", []int{1, 3})
		require.NoError(t, err)
		got := make([]float32, 2)
		require.NoError(t, read(got, 1))
		assert.Equal(t, []float32{1, 2}, got)

		_, err = f.Floats("b", []int{3})
		require.ErrorContains(t, err, f.Path("b")+`: tensor "b" has shape`)
		require.NoError(t, os.Truncate(f.Path("b"), 8))
		require.ErrorContains(t, read(got, 1), "reading "+f.Path("b"))
		require.NoError(t, f.Close())
	}
}

func TestFollowsLinks(t *testing.T) {
	blobs, dir := folderOf(t, files{"blob": holding(t, "a")}), folderOf(t, files{indexName: mapping(`"a":"link"`)})
	if err := os.Symlink(filepath.Join(blobs, "blob"), filepath.Join(dir, "link")); err != nil {
		t.Skip(err)
	}
	f, err := OpenFolder(dir, "model")
	require.NoError(t, err)
	assert.Equal(t, []string{"a"}, f.Names())
	require.NoError(t, f.Close())
}

func TestRefusesBadFolders(t *testing.T) {
	a, both := holding(t, "a"), holding(t, "a", "b")
	for want, content := range map[string]files{
		"model.safetensors: file does not exist":        {},
		"pytorch_model.bin: .*pickle":                   {"pytorch_model.bin": ""},
		"bin.index.json: .*pickle":                      {"pytorch_model.bin.index.json": ""},
		"best.PTH: .*pickle":                            {"best.PTH": "", "a.txt": ""},
		"model.safetensors: .*pickle":                   {"model.safetensors": "PK\x03\x04\x00\x00\x08\x08"},
		"legacy: .*pickle":                              {indexName: mapping(`"a":"legacy"`), "legacy": "\x80\x02\x8a\x0al\xfc\x9cF"},
		"model.safetensors: .*git lfs pull":             {"model.safetensors": badFiles["LFS pointer"].content},
		"absent: ":                                      {indexName: mapping(`"a":"absent"`)},
		"cut: its header claims":                        {indexName: mapping(`"a":"cut"`), "cut": a[:len(a)-1]},
		`json: it says that tensor "b" is in x`:         {indexName: mapping(`"a":"x","b":"x"`), "x": a},
		`json: it does not say that tensor "b"`:         {indexName: mapping(`"a":"x"`), "x": both},
		`json: it does not say that tensor "a" is in y`: {indexName: mapping(`"a":"x","b":"y"`), "x": holding(t, "b"), "y": a},
		`y: tensor "a" is in .*x too`:                   {indexName: mapping(`"a":"x","b":"y"`), "x": a, "y": both},
		"json: .*appears twice":                         {indexName: mapping(`"a":"x","a":"y"`)},
		"json: .*names no tensor":                       {indexName: "{}"},
		"json: .*is the most":                           {indexName: strings.Repeat(" ", maxJSONBytes+1)},
	} {
		_, err := OpenFolder(folderOf(t, content), "model")
		require.Error(t, err, want)
		assert.Regexp(t, want, err.Error())
	}
}

var badNames = []string{`"../x"`, `"/x"`, `"a/x"`, `"..\\x"`, `"C:x"`, `".."`, `"."`, `""`, `"x\n"`, `null`, `["x"]`}

func TestIndexCannotLeaveItsFolder(t *testing.T) {
	for _, name := range badNames {
		_, err := IndexedFiles(filepath.Join(folderOf(t, files{indexName: mapping(`"a":` + name)}), indexName))
		assert.ErrorContains(t, err, "not the name of a file in the same folder", name)
	}
}

// An accepted index must be what encoding/json takes it for, and name only files beside it.
func FuzzParseIndex(f *testing.F) {
	for _, name := range append(badNames, `"x","b":"y"`) {
		f.Add(mapping(`"a":` + name))
	}
	f.Fuzz(func(t *testing.T, text string) {
		x, err := parseIndex(strings.NewReader(text))
		if err != nil {
			assert.NotContains(t, err.Error(), "\n")
			return
		}
		var fields map[string]json.RawMessage
		require.NoError(t, json.NewDecoder(plaintext.Decode(strings.NewReader(text))).Decode(&fields))
		var want index
		require.NoError(t, json.Unmarshal(fields["weight_map"], &want))
		assert.Equal(t, want, x)
		for _, file := range x.files() {
			assert.Equal(t, "dir", filepath.Dir(filepath.Join("dir", file)))
		}
	})
}

func TestAHeaderMayBeginAsAPickleDoes(t *testing.T) {
	content := "\x80\x02\x00\x00\x00\x00\x00\x00{}" + strings.Repeat(" ", 0x280-2)
	f, err := OpenFile(filepath.Join(folderOf(t, files{"mine.pth": content}), "mine.pth"))
	require.NoError(t, err)
	require.NoError(t, f.Close())
}

func TestCountsAreAlignedAndReadBack(t *testing.T) {
	var content bytes.Buffer
	require.NoError(t, Write(&content, []Tensor{counting("odd", 3, 1)}, Count{"steps", 1<<40 + 1}))
	f, err := OpenFile(filepath.Join(folderOf(t, files{"x": content.String()}), "x"))
	require.NoError(t, err)
	defer f.Close()
	steps := f.entries["steps"]
	assert.Equal(t, []any{"I64", []int64{}, []int64{0, 8}}, []any{steps.DType, steps.Shape, steps.Offsets})
	assert.Equal(t, []int64{3, 1}, f.Shape("odd"))
	for name, want := range map[string]int64{"steps": 1<<40 + 1, "odd": 0, "absent": 0} {
		n, ok, err := f.Count(name)
		require.NoError(t, err)
		assert.Equal(t, want, n)
		assert.Equal(t, want != 0, ok)
	}
}
