package idx

import (
	"bytes"
	"compress/gzip"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const twoByThree = "\x00\x00\x08\x02" + "\x00\x00\x00\x02" + "\x00\x00\x00\x03" + "abcdef"

func zipped(content string) string {
	var buf bytes.Buffer
	w := gzip.NewWriter(&buf)
	_, _ = w.Write([]byte(content))
	_ = w.Close()
	return buf.String()
}

func read(content string) (Array, error) {
	r, err := NewReader(strings.NewReader(content))
	if err != nil {
		return Array{}, err
	}
	array := Array{r.Shape, make([]byte, min(r.Size, len(content)))}
	if err := r.Fill(array.Data); err != nil {
		return Array{}, err
	}
	return array, r.Finish()
}

func TestReadsPlainAndGzipped(t *testing.T) {
	for _, content := range []string{twoByThree, zipped(twoByThree), zipped(twoByThree[:7]) + zipped(twoByThree[7:])} {
		array, err := read(content)
		require.NoError(t, err)
		assert.Equal(t, Array{Shape: []int{2, 3}, Data: []byte("abcdef")}, array)
	}
}

func badChecksum() string {
	content := []byte(zipped(twoByThree))
	content[len(content)-5]++
	return string(content)
}

var badFiles = map[string]struct{ content, want string }{
	"empty":            {"", "truncated"},
	"half a header":    {twoByThree[:9], "truncated"},
	"short":            {twoByThree[:16], "claims 6 bytes (shape [2 3]) and it holds 4"},
	"short, gzipped":   {zipped(twoByThree[:16]), "claims 6 bytes (shape [2 3]) and it holds 4"},
	"half a gzip":      {zipped(twoByThree)[:20], "truncated"},
	"bad checksum":     {badChecksum(), "invalid checksum"},
	"trailing data":    {twoByThree + "\n", "trailing data"},
	"zip archive":      {"PK\x03\x04 and so on", "not an IDX file"},
	"little-endian":    {"\x02\x08\x00\x00" + twoByThree[4:], "not an IDX file"},
	"no dimensions":    {"\x00\x00\x08\x00a", "not an IDX file"},
	"floats":           {"\x00\x00\x0d\x01\x00\x00\x00\x01abcd", "type 0x0d"},
	"web page":         {"\n<!DOCTYPE html><title>403 Forbidden</title>", "web page"},
	"gzipped web page": {zipped("<html>Not found</html>"), "web page"},
	"overflowing":      {"\x00\x00\x08\x03" + "\x80\x00\x00\x00" + "\x80\x00\x00\x00" + "\x00\x00\x00\x04", "over the limit of 64 GiB"},
}

func TestRefusesBadFiles(t *testing.T) {
	for name, c := range badFiles {
		t.Run(name, func(t *testing.T) {
			_, err := read(c.content)
			assert.ErrorContains(t, err, c.want)
		})
	}
}

func TestRefusesBeforeAllocating(t *testing.T) {
	const claimsGiB = "\x00\x00\x08\x01\x40\x00\x00\x00"
	bomb := string(slices.Repeat([]byte(zipped(string(make([]byte, 1<<20)))), 16))
	for _, content := range []string{claimsGiB, zipped(claimsGiB) + bomb, zipped(twoByThree) + bomb} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := read(content)
		runtime.ReadMemStats(&after)
		require.Error(t, err)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
	}
}

// Whatever is accepted must be written back as it came.
func FuzzRead(f *testing.F) {
	f.Add(twoByThree)
	f.Add(zipped(twoByThree))
	for _, c := range badFiles {
		f.Add(c.content)
	}
	f.Fuzz(func(t *testing.T, content string) {
		array, err := read(content)
		if err != nil {
			assert.NotContains(t, err.Error(), "\n")
			return
		}
		var written bytes.Buffer
		require.NoError(t, Write(&written, array))
		if content[0] == 0 {
			assert.Equal(t, content, written.String())
		}
	})
}
