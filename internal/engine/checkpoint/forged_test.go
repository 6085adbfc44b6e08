package checkpoint_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/checkpointtest"
)

// These tests write nonsense under right checksums, as a faulty writer would.

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

func (j *job) body(t require.TestingT) string {
	body, err := json.Marshal(j.Manifest)
	require.NoError(t, err)
	return string(body)
}

func forgeManifest(disk *checkpointtest.FS, body string) {
	var compact bytes.Buffer
	_ = json.Compact(&compact, []byte(body)) // What is not JSON is tried too.
	disk.WriteFile(manifestPath, fmt.Appendf(nil, `{"format":"zeroshard-checkpoint","version":1,"checksum":%d,"body":%s}`, checksum(compact.Bytes()), body))
}

// The columns of an index.
const (
	parameter = iota
	plane
	offset
	count
	end
	columns = 6
)

// forgeIndex changes one number in the first rank's index.
func forgeIndex(t require.TestingT, disk *checkpointtest.FS, j *job, cell int, change func(int64) int64) {
	file, data := &j.Files[0], disk.ReadFile(filePath(j.Save, 0))
	number := data[int(file.IndexAt)+cell%(file.Pieces*columns)*8:]
	binary.LittleEndian.PutUint64(number, uint64(change(int64(binary.LittleEndian.Uint64(number)))))
	file.Checksum = checksum(data[file.TailAt:])
	disk.WriteFile(filePath(j.Save, 0), data)
	forgeManifest(disk, j.body(t))
}

// useAll reads all that a checkpoint claims to hold, and returns Verify's verdict. What passes that must be readable.
func useAll(t require.TestingT, disk *checkpointtest.FS) error {
	c, err := on(disk).Open()
	if err != nil {
		return err
	}
	defer c.Close()
	verdict := c.Verify(context.Background(), nil)
	note := func(_ any, err error) {
		if err != nil {
			requireRefusal(t, err)
			require.Error(t, verdict, "yet reading gave: %v", err)
		}
	}
	note(c.Shared())
	for rank := range c.Files {
		note(c.Own(rank))
	}
	for i, p := range c.Params {
		for plane := range 1 + len(p.State) {
			stream, err := c.Read([]span{{i, plane, 0, p.Len()}}, i)
			if err == nil {
				err = stream.Next(hostBuffer(device.Float32, p.Len()))
				stream.Close()
			}
			note(nil, err)
		}
	}
	return verdict
}

var forgedBodies = []struct{ old, with, want string }{
	{`"save":1`, `"save":-1`, "save -1, steps 1 or skips 0 is out of range"},
	{`"save":1`, `"save":"../x"`, "cannot unmarshal string"},
	{`"save":1`, `"save":2`, "is missing"},
	{`"skips":0`, `"skips":0,"loss_scale":{}`, "the loss scale"},
	{`"skips":0`, `"skips":0,"more":[[[[]]]]`, "nested too deeply"},
	{`"parameters":[`, `"parameters":[null,`, `unknown type ""`},
	{`"float32"`, `"int32"`, `parameter "w" has the unknown type "int32"`},
	{`"dense"`, `"ragged"`, `its kind "ragged" is unknown`},
	{`"updates":1`, `"updates":-1`, "updates is out of range"},
	{`[2,3]`, `[-2,-3]`, "is negative"},
	{`[2,3]`, `[4294967296,4294967296]`, "more than 2^44 elements"},
	{`[2,3]`, `[2,3000000000000]`, "the files hold 58 bytes of values"},
	{`[2,3]`, `[2,3` + strings.Repeat(",1", 31) + `]`, "more than 32 entries"},
	{`["exp_avg"]`, `["m","m"]`, `two of its planes are named "m"`},
	{`"files":[`, `"files":[],"other":[`, "there are 0 ranks"},
	{`"pieces":5`, `"pieces":9007199254740992`, "sizes of rank 0's file are impossible"},
	{`"pieces":5`, `"pieces":4`, "its index leaves part of it out"},
	{`"size":`, `"size":9999999`, "sizes of rank 0's file are impossible"},
	{`"tail_at":`, `"tail_at":-`, "sizes of rank 0's file are impossible"},
	{`"own_bytes":16`, `"own_bytes":1073741824`, "sizes of rank 0's file are impossible"},
	{`"own_bytes":16`, `"own_bytes":17`, "element 16 of the caller's own state is in none of its files"},
}

func TestForgedManifests(t *testing.T) {
	j := smallJob(1, 2)
	disk := saved(t, j)
	forgeManifest(disk, strings.Replace(j.body(t), "{", `{"unknown":[1],`, 1))
	require.NoError(t, useAll(t, disk))
	for _, test := range forgedBodies {
		forgeManifest(disk, strings.Replace(j.body(t), test.old, test.with, 1))
		requireRefusal(t, useAll(t, disk), test.want)
	}
	forgeManifest(disk, `{"parameters":[`+strings.Repeat("{},", 1<<17)+`{}]}`)
	requireRefusal(t, useAll(t, disk), "more than 131072 entries")
}

func TestForgedIndices(t *testing.T) {
	const outside, impossible = "of its index is outside the parameters", "of its index has an impossible extent"
	for _, test := range []struct {
		row, column int
		add         int64
		want        string
	}{
		{0, parameter, 2, outside},
		{0, parameter, -2, outside},
		{0, plane, 2, outside},
		{4, plane, 1, outside},
		{4, plane, -2, outside},
		{0, offset, -1, outside},
		{0, offset, math.MaxInt64, outside},
		{0, count, -3, outside},
		{0, count, 4, outside},
		{4, count, 1, outside},
		{0, end, 4, impossible},
		{1, end, -500, impossible},
		{4, end, 8, impossible},
		{0, end, 8, "are not those that were saved"},
		{0, count, -1, `element 2 of plane "weights" of "w" is in none of its files`},
		{1, offset, 1, `element 3 of plane "exp_avg" of "w" is stored twice`},
	} {
		j := smallJob(1, 2)
		disk := saved(t, j)
		forgeIndex(t, disk, j, test.row*columns+test.column, func(n int64) int64 { return n + test.add })
		requireRefusal(t, useAll(t, disk), test.want)
	}
}

func FuzzManifest(f *testing.F) {
	j := smallJob(1, 2)
	disk := saved(f, j)
	f.Add(j.body(f))
	f.Fuzz(func(t *testing.T, body string) {
		forgeManifest(disk, body)
		if err := useAll(t, disk); err != nil {
			requireRefusal(t, err)
		}
	})
}

func FuzzIndex(f *testing.F) {
	f.Add(uint8(count), int64(1), uint8(end), int64(8))
	f.Add(uint8(parameter), int64(-1), uint8(offset), int64(math.MinInt64))
	f.Fuzz(func(t *testing.T, cell uint8, add int64, otherCell uint8, otherAdd int64) {
		j := smallJob(1, 2)
		disk := saved(t, j)
		forgeIndex(t, disk, j, int(cell), func(n int64) int64 { return n + add })
		forgeIndex(t, disk, j, int(otherCell), func(n int64) int64 { return n + otherAdd })
		if err := useAll(t, disk); err != nil {
			requireRefusal(t, err)
		}
	})
}
