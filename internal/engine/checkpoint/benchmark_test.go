package checkpoint_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
)

// BenchmarkLarge saves and loads as many bytes as GPT-2 small has with AdamW's state, in TMPDIR.
func BenchmarkLarge(b *testing.B) {
	const shard, shards = 4 << 20, 90
	f := checkpoint.Folder{Path: b.TempDir()}
	m := checkpoint.Manifest{Params: []checkpoint.Param{dense("w", shard*shards)}, Files: make([]checkpoint.File, 1)}
	values := newJob(1, 1, dense("w", shard)).planes[0][0]
	save := func(b *testing.B) {
		var err error
		m.Save, err = f.Begin()
		require.NoError(b, err)
		w, err := f.Create(m.Save, 0, m.Params)
		require.NoError(b, err)
		for i := range shards {
			require.NoError(b, w.Write(span{0, 0, i * shard, (i + 1) * shard}, values))
		}
		m.Files[0], err = w.Finish(nil, nil)
		require.NoError(b, err)
		require.NoError(b, f.Commit(m))
	}
	load := func(b *testing.B) {
		stream, err := open(b, f).Read([]span{{0, 0, 0, shard * shards}}, 0)
		require.NoError(b, err)
		defer stream.Close()
		for range shards {
			require.NoError(b, stream.Next(values))
		}
	}
	measure := func(run func(*testing.B)) func(*testing.B) {
		return func(b *testing.B) {
			b.SetBytes(shard * shards * int64(device.Float32.Size()))
			b.ReportAllocs()
			for b.Loop() {
				run(b)
			}
		}
	}
	b.Run("save", measure(save))
	b.Run("load", measure(load))
}

func BenchmarkTiny(b *testing.B) {
	f, j := checkpoint.Folder{Path: b.TempDir()}, smallJob(1, 2)
	for b.Loop() {
		require.NoError(b, j.save(f))
		c, err := f.Open()
		require.NoError(b, err)
		require.NoError(b, j.load(c))
		c.Close()
	}
}
