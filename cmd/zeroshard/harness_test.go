package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/zeroshard/zeroshard/internal/format/idx"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	trainImages = "train-images-idx3-ubyte"
	trainLabels = "train-labels-idx1-ubyte"
	testImages  = "t10k-images-idx3-ubyte"
	testLabels  = "t10k-labels-idx1-ubyte"
)

// stripes describes a data set that is learnt in a few steps: noise, with every classes'th column brighter,
// starting at the label.
type stripes struct{ height, width, classes, train, test int }

// At 12 samples a step, tiny's last step has 2.
var tiny = stripes{height: 4, width: 6, classes: 3, train: 26, test: 9}

func (s stripes) write(t *testing.T) (dir string) {
	t.Helper()
	dir = t.TempDir()
	noise := rand.New(rand.NewPCG(1, 2))
	split := func(imageFile, labelFile string, n int) {
		var pixels, labels []byte
		for i := range n {
			labels = append(labels, byte(i%s.classes))
			for j := range s.height * s.width {
				pixels = append(pixels, byte(noise.IntN(100)))
				if j%s.width%s.classes == i%s.classes {
					pixels[len(pixels)-1] += 150
				}
			}
		}
		writeIDX(t, filepath.Join(dir, imageFile), pixels, n, s.height, s.width)
		writeIDX(t, filepath.Join(dir, labelFile), labels, n)
	}
	split(trainImages, trainLabels, s.train)
	split(testImages, testLabels, s.test)
	return dir
}

func writeIDX(t *testing.T, path string, data []byte, shape ...int) {
	t.Helper()
	var buf bytes.Buffer
	require.NoError(t, idx.Write(&buf, idx.Array{Shape: shape, Data: data}))
	writeFile(t, path, buf.String())
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(content)
}

// snapshot returns everything under a folder.
func snapshot(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != "." {
			files[path] = "folder"
			if !entry.IsDir() {
				files[path] = readFile(t, dir, path)
			}
		}
		return err
	}))
	return files
}

// with splits flags at spaces, and adds arguments that may have spaces of their own, as paths do.
func with(flags string, args ...string) []string { return append(strings.Fields(flags), args...) }

// run returns the exit status of a process by itself.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	return runUnder(ctx, nil, args, stdout, stderr)
}

// succeed returns what the command printed.
func succeed(t *testing.T, args []string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	require.Zero(t, run(t.Context(), args, &stdout, &stderr), "%v: %s", args, &stderr)
	assert.Empty(t, stderr.String())
	return stdout.String()
}

// fail returns the command's one line of error.
func fail(t *testing.T, status int, args []string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	require.Equal(t, status, run(t.Context(), args, &stdout, &stderr), "%v: %s", args, &stderr)
	assert.Regexp(t, "^zeroshard: [^\n]+\n$", stderr.String())
	return stderr.String()
}

var leastMemory = regexp.MustCompile(`the least that would do is --memory (\d+)KiB`)

// leastKiB returns the least budget of a command, as its refusal of a smaller one names it.
func leastKiB(t *testing.T, args []string) int {
	t.Helper()
	complaint := fail(t, statusFailed, append(slices.Clone(args), "--memory", "1KiB"))
	require.Regexp(t, leastMemory, complaint)
	least, err := strconv.Atoi(leastMemory.FindStringSubmatch(complaint)[1])
	require.NoError(t, err)
	return least
}

// results are a run's files, decoded as any program would decode them.
type results struct {
	dir, printed, weights string
	metrics               []map[string]any
	summary               map[string]any
}

// training returns the arguments for two epochs of 12 samples a step, unless flags say otherwise.
func training(data, out, flags string, args []string) []string {
	return with("adversarial --epochs 2 --batch 6 "+flags, append(args, "--data", data, "--out", out)...)
}

const everyOption = "--method trades --attack-steps 2 --norm l2 --awp 0.01 --ema 0.5 --ramp 0.5 --augment crop,flip "

func trainOn(t *testing.T, data, flags string) results {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "out")
	printed := succeed(t, training(data, dir, flags, nil))
	r := results{dir: dir, printed: printed, weights: readFile(t, dir, "model.safetensors"), metrics: readMetrics(t, dir)}
	require.NoError(t, json.Unmarshal([]byte(readFile(t, dir, "summary.json")), &r.summary))
	return r
}

// trainUnscored interrupts the run once its weights are saved. Drawing the report would take most of its time.
func trainUnscored(t *testing.T, data, flags string, args ...string) results {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	dir := t.TempDir()
	var stderr strings.Builder
	run(ctx, training(data, dir, flags, args), onPrint{"Scoring", cancel}, &stderr)
	require.Contains(t, stderr.String(), "interrupted", flags)
	return results{dir: dir, weights: readFile(t, dir, "model.safetensors"), metrics: readMetrics(t, dir)}
}

// onPrint calls a function when some text is printed.
type onPrint struct {
	text string
	call func()
}

func (o onPrint) Write(p []byte) (int, error) {
	if strings.Contains(string(p), o.text) {
		o.call()
	}
	return len(p), nil
}

func readMetrics(t *testing.T, dir string) (steps []map[string]any) {
	t.Helper()
	for line := range strings.Lines(readFile(t, dir, "metrics.jsonl")) {
		var step map[string]any
		require.NoError(t, json.Unmarshal([]byte(line), &step))
		steps = append(steps, step)
	}
	return steps
}

// column returns one field of every step.
func (r results) column(field string) (values []any) {
	for _, step := range r.metrics {
		values = append(values, step[field])
	}
	return values
}

func (r results) sameBits(other results) bool { return r.weights == other.weights }
