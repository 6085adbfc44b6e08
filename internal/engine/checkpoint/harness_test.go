package checkpoint_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/testkit/checkpointtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type span = checkpoint.Span

const dir = "/runs/first/checkpoint"

var manifestPath = filepath.Join(dir, "manifest.json")

func fileName(save, rank int) string { return fmt.Sprintf("save-%06d-rank-%05d.arrow", save, rank) }
func filePath(save, rank int) string { return filepath.Join(dir, fileName(save, rank)) }

func on(disk *checkpointtest.FS) checkpoint.Folder { return checkpoint.Folder{Path: dir, FS: disk} }

// A job has all that a save writes. Its values are random bits that follow from its Steps.
type job struct {
	checkpoint.Manifest
	planes [][]device.Buffer // by parameter
	shards [][]span          // by rank
	device device.Device
}

// newJob cuts each plane evenly among the ranks.
func newJob(steps, ranks int, params ...checkpoint.Param) *job {
	j := &job{Manifest: checkpoint.Manifest{Steps: steps, Params: params}, shards: make([][]span, ranks)}
	random := rand.NewChaCha8([32]byte{byte(steps)})
	for i, p := range params {
		j.planes = append(j.planes, nil)
		for plane, t := 0, p.DType; plane <= len(p.State); plane, t = plane+1, device.Float32 {
			values := hostBuffer(t, p.Len())
			_, _ = random.Read(bytesOf(values))
			j.planes[i] = append(j.planes[i], values)
			for rank := range ranks {
				j.shards[rank] = append(j.shards[rank], span{i, plane, p.Len() * rank / ranks, p.Len() * (rank + 1) / ranks})
			}
		}
	}
	return j
}

func smallJob(steps, ranks int) *job {
	return newJob(steps, ranks,
		checkpoint.Param{Name: "w", Shape: []int{2, 3}, Kind: "dense", DType: device.Float32, Updates: steps, State: []string{"exp_avg"}},
		checkpoint.Param{Name: "e", Shape: []int{5}, Kind: "dense", Frozen: true, DType: device.BFloat16})
}

func dense(name string, n int, state ...string) checkpoint.Param {
	return checkpoint.Param{Name: name, Shape: []int{n}, Kind: "dense", DType: device.Float32, State: state}
}

func hostBuffer(t device.DType, n int) device.Buffer {
	return device.Floats(make([]float32, n)).As(t).Slice(0, n)
}

func bytesOf(b device.Buffer) []byte {
	data, _ := b.HostBytes()
	return data
}

func (j *job) values(s span) device.Buffer { return j.planes[s.Param][s.Plane].Slice(s.Lo, s.Hi) }
func (j *job) shared() []byte              { return fmt.Appendf(nil, "step %d", j.Steps) }
func (j *job) own(rank int) []byte         { return fmt.Appendf(nil, "rank %d at step %d", rank, j.Steps) }

// save does what an engine's ranks do.
func (j *job) save(f checkpoint.Folder) (err error) {
	defer func() {
		if err != nil {
			_ = f.Tidy()
		}
	}()
	if j.Save, err = f.Begin(); err != nil {
		return err
	}
	j.Files = make([]checkpoint.File, len(j.shards))
	for rank := range j.Files {
		if j.Files[rank], err = j.write(f, rank); err != nil {
			return err
		}
	}
	return f.Commit(j.Manifest)
}

func (j *job) write(f checkpoint.Folder, rank int) (checkpoint.File, error) {
	w, err := f.Create(j.Save, rank, j.Params)
	if err != nil {
		return checkpoint.File{}, err
	}
	defer w.Abandon()
	for _, s := range j.shards[rank] {
		values, err := j.device.Alloc(j.values(s).DType(), s.Hi-s.Lo)
		if err != nil {
			return checkpoint.File{}, err
		}
		err = cmp.Or(device.Copy(values, j.values(s)), w.Write(s, values))
		if j.device.Free(values); err != nil {
			return checkpoint.File{}, err
		}
	}
	return w.Finish(j.shared(), j.own(rank))
}

var errWrongValues = errors.New("the values read are not those saved")

// load reads all of a checkpoint as the ranks that saved it would, and compares it with the job.
func (j *job) load(c *checkpoint.Checkpoint) error {
	for rank, shard := range j.shards {
		if err := j.read(c, shard, rank); err != nil {
			return err
		}
		shared, err := c.Shared()
		own, ownErr := c.Own(rank)
		if err := cmp.Or(err, ownErr); err != nil {
			return err
		}
		if string(shared) != string(j.shared()) || string(own) != string(j.own(rank)) {
			return errWrongValues
		}
	}
	return nil
}

func (j *job) read(c *checkpoint.Checkpoint, spans []span, firstFile int) error {
	stream, err := c.Read(spans, firstFile)
	if err != nil {
		return err
	}
	defer stream.Close()
	for _, s := range spans {
		want := j.values(s)
		got := hostBuffer(want.DType(), want.Len())
		if err := stream.Next(got); err != nil {
			return err
		}
		if string(bytesOf(got)) != string(bytesOf(want)) {
			return errWrongValues
		}
	}
	return nil
}

// saved returns a disk with the job's checkpoint on it.
func saved(t require.TestingT, j *job) *checkpointtest.FS {
	disk := checkpointtest.New()
	require.NoError(t, j.save(on(disk)))
	return disk
}

func open(t interface {
	require.TestingT
	Cleanup(func())
}, f checkpoint.Folder) *checkpoint.Checkpoint {
	c, err := f.Open()
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// whichOf returns the job whose whole checkpoint the folder holds, or nil if it holds none at all.
func whichOf(t *testing.T, f checkpoint.Folder, jobs ...*job) *job {
	t.Helper()
	c, err := f.Open()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	require.NoError(t, err)
	defer c.Close()
	require.NoError(t, c.Verify(context.Background(), nil))
	for _, j := range jobs {
		if j != nil && j.Steps == c.Steps {
			require.NoError(t, j.load(c))
			return j
		}
	}
	require.Failf(t, "the checkpoint is of another job", "it is of step %d", c.Steps)
	return nil
}
