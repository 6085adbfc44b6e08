package rows

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
)

// The files in testdata come from scripts/parquet_fixtures.py.
func fixture(t testing.TB, name string) []byte {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return data
}

func layouts(t testing.TB) (names []string) {
	paths, err := filepath.Glob("testdata/rows-*.parquet")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		names = append(names, filepath.Base(path))
	}
	return names
}

const testLimit = 64 << 20

func readParquet(data []byte, wanted ...string) (rows []map[string]any, err error) {
	err = ReadParquet(bytes.NewReader(data), int64(len(data)), wanted, &memlimit.Limit{Bytes: testLimit}, func(row map[string]any) error {
		rows = append(rows, row)
		return nil
	})
	return rows, err
}

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestEveryLayoutGivesTheRowsThatWereWritten(t *testing.T) {
	var want []map[string]any
	for line := range bytes.Lines(fixture(t, "rows.jsonl")) {
		var row map[string]any
		require.NoError(t, json.Unmarshal(line, &row))
		row["id"] = nil
		want = append(want, row)
	}
	for _, name := range layouts(t) {
		rows, err := readParquet(fixture(t, name), "text", "messages")
		assert.NoError(t, err, name)
		assert.Equal(t, want, rows, name)
	}
}

func TestDeltasRunOverSeveralBlocks(t *testing.T) {
	rows, err := readParquet(fixture(t, "squares.parquet"), "text")
	require.NoError(t, err)
	require.Len(t, rows, 700)
	for i, row := range rows {
		require.Equal(t, strconv.Itoa(i*i), row["text"])
	}
}

func TestNullsAndOtherTypes(t *testing.T) {
	rows, err := readParquet(fixture(t, "odd.parquet"), "text", "messages", "number", "nested")
	require.NoError(t, err)
	require.Len(t, rows, 3)
	assert.Equal(t, []any{"a", nil, ""}, []any{rows[0]["text"], rows[1]["text"], rows[2]["text"]})
	assert.Equal(t, []any{[]any{map[string]any{"role": "user", "turn": errors.New("a column of INT64")}}, nil, nil}, []any{rows[0]["messages"], rows[1]["messages"], rows[2]["messages"]})
	assert.EqualError(t, rows[0]["number"].(error), "a column of INT64")
	assert.ErrorContains(t, rows[0]["nested"].(error), "nested.list.element.calls")
	assert.Nil(t, rows[1]["nested"])

	_, err = readParquet(fixture(t, "odd.parquet"), "bytes")
	assert.EqualError(t, err, `row 2: field "bytes" is not valid UTF-8`)
}

func withFooter(footer []byte) []byte {
	return slices.Concat([]byte("PAR1"), footer, binary.LittleEndian.AppendUint32(nil, uint32(len(footer))), []byte("PAR1"))
}

func TestLimitsAreEnforcedBeforeAllocating(t *testing.T) {
	const schemaList, groupsList, longList, childCount = 0x29, 0x49, 0xfc, 0x55 // in Thrift's compact form
	many, whole := binary.AppendUvarint(nil, 90<<20), fixture(t, "rows-none.parquet")
	for want, data := range map[string][]byte{
		"cut short":                             whole[:len(whole)/2],
		"does not end as Parquet":               nil,
		"encrypted":                             append(whole[:len(whole)-4:len(whole)-4], "PARE"...),
		"longer than the file":                  whole[len(whole)-20:],
		"footer takes more than 16 MiB":         withFooter(make([]byte, 16<<20+1)),
		"more than 4096 columns":                withFooter(slices.Concat([]byte{schemaList, longList}, many)),
		"64 levels":                             withFooter(slices.Concat([]byte{schemaList, longList, 100}, bytes.Repeat([]byte{childCount, 2, 0}, 100))),
		"a group claims":                        withFooter(slices.Concat([]byte{schemaList, 0x1c, childCount}, many, []byte{0, 0})),
		"damaged: its footer":                   withFooter(slices.Concat([]byte{groupsList, longList}, many)),
		"the Parquet footer needs about 76 MiB": withFooter(make([]byte, 6<<20)),
		`row 1: column "page": a page needs about 94 MiB`: fixture(t, "long.parquet"),
	} {
		var err error
		assert.Less(t, allocated(func() { _, err = readParquet(data, "page") }), uint64(1<<20), want)
		assert.ErrorContains(t, err, want)
	}
	_, err := readParquet(fixture(t, "long.parquet"), "text")
	assert.ErrorContains(t, err, `row 1: field "text" is longer than 8 MiB`)
}

func TestAChecksumIsChecked(t *testing.T) {
	_, err := readParquet(bytes.Replace(fixture(t, "rows-checksums.parquet"), []byte("row 3"), []byte("cow 3"), 1), "text")
	assert.ErrorContains(t, err, "does not match its checksum")
}

// Damage inside a string cannot be seen, but no damage may lose a row in silence.
func TestDamageToAnyByteIsSurvived(t *testing.T) {
	for _, name := range []string{"rows-required.parquet", "rows-delta.parquet"} {
		data := fixture(t, name)
		for i := range data {
			data[i] ^= 0x7f
			rows, err := readParquet(data, "text", "messages")
			require.True(t, err != nil || len(rows) == 40, "%s, byte %d", name, i)
			data[i] ^= 0x7f
		}
	}
}

func FuzzReadParquet(f *testing.F) {
	for _, name := range append(layouts(f), "odd.parquet", "squares.parquet") {
		f.Add(fixture(f, name))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var err error
		rows := 0
		spent := allocated(func() {
			err = ReadParquet(bytes.NewReader(data), int64(len(data)), []string{"text", "messages"}, &memlimit.Limit{Bytes: testLimit}, func(map[string]any) error {
				if rows++; rows > 1000 {
					return assert.AnError
				}
				return nil
			})
		})
		require.Less(t, spent, uint64(3*testLimit))
		if err != nil {
			require.NotContains(t, err.Error(), "\n")
		}
	})
}

func TestMemoryIsEnoughAndIsGivenBack(t *testing.T) {
	data, memory := fixture(t, "long.parquet"), &memlimit.Limit{Bytes: 90 << 20}
	var err error
	spent := allocated(func() { err = ReadParquet(bytes.NewReader(data), int64(len(data)), []string{"page"}, memory, nil) })
	assert.ErrorContains(t, err, "longer than 8 MiB", "the page of 65 MiB was read")
	assert.Less(t, int64(spent), memory.Bytes)
	assert.NoError(t, memory.Check("all", memory.Bytes))
}
