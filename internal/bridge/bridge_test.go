package bridge

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/fault"
)

// A client stands for Python.
type client struct {
	*testing.T
	server *Server
	engine handle
}

func (c client) try(method, format string, args ...any) (r reply) {
	c.Helper()
	require.NoError(c, json.Unmarshal(c.server.Serve(method, int64(c.engine), fmt.Appendf(nil, format, args...)), &r))
	return r
}

// call returns the result's text.
func (c client) call(method, format string, args ...any) string {
	c.Helper()
	r := c.try(method, format, args...)
	require.Empty(c, r.Error)
	return string(r.Result)
}

func (c client) at(values []float32) address {
	var pinner runtime.Pinner
	pinner.Pin(&values[0])
	c.Cleanup(pinner.Unpin)
	return addressOf(device.Floats(values))
}

const plainSGD = `"rules": [{"kind": "sgd", "lr": "1"}], "maxNorm": "inf"`

// started returns a client whose engine has one parameter, at stage 3.
func started(t *testing.T, weights ...float32) client {
	c := client{T: t, server: new(Server)}
	var memory poolInfo
	require.NoError(t, json.Unmarshal([]byte(c.call("pool", `{}`)), &memory))
	engine := c.call("start", `{%s, "group": %s, "pool": %d, "stage": 3, "params": [{"name": "w", "shape": [%d], "dtype": "float32", "group": 0}]}`,
		plainSGD, c.call("join", `{"size": 1}`), memory.Handle, len(weights))
	require.NoError(t, json.Unmarshal([]byte(engine), &c.engine))
	t.Cleanup(func() { _, _ = c.server.free(c.engine), c.server.free(memory.Handle) })
	c.call("write", `{"what": "weights", "addresses": [%d]}`, c.at(weights))
	return c
}

func (c client) add(grad ...float32) {
	c.call("add", `{"grads": [{"param": 0, "dtype": "float32", "address": %d}]}`, c.at(grad))
}

func (c client) weights() []float32 {
	weights := make([]float32, 2)
	c.call("read", `{"what": "weights", "addresses": [%d]}`, c.at(weights))
	return weights
}

func TestAStepEndsWhatAnInterruptedCallerLeftOpen(t *testing.T) {
	c := started(t, 1, 2)
	assert.NotEqual(t, "0", c.call("acquire", `{"param": 0}`))
	c.add(3, 4)
	assert.JSONEq(t, `{"GradNorm": "5", "Skipped": false, "NonFinite": "", "Given": [0]}`, c.call("step", `{%s}`, plainSGD))
	assert.Equal(t, []float32{-2, -2}, c.weights())
}

func TestANormThatIsNotFiniteSurvivesJSON(t *testing.T) {
	c := started(t, 1, 2)
	c.add(3e38, 0)
	c.add(3e38, 0)
	assert.JSONEq(t, `{"GradNorm": "NaN", "Skipped": true, "NonFinite": "w", "Given": [0]}`, c.call("step", `{%s}`, plainSGD))
}

func TestFailuresAreRepliesAndTheEngineGoesOn(t *testing.T) {
	c := started(t, 1, 2)
	for _, bad := range []struct{ method, args, want string }{
		{"acquire", `{"param": 7}`, "panic: runtime error: index out of range [7]"},
		{"read", `{`, "JSON"},
		{"read", `{"what": "moments"}`, `no "moments"`},
		{"add", `{"grads": [{"dtype": "float64"}]}`, "float64 is not float32"},
	} {
		r := c.try(bad.method, "%s", bad.args)
		assert.Contains(t, r.Error, bad.want)
		assert.Empty(t, r.Kind)
	}
	assert.Equal(t, []float32{1, 2}, c.weights())
	c.call("free", `{}`)
	assert.Contains(t, c.try("updates", `{}`).Error, "has been freed")
}

func TestErrorsHaveKindsAndLeaveGosRemediesOut(t *testing.T) {
	c := started(t, 1, 2)
	assert.Equal(t, missingFile, c.try("tensors", `{"path": %q}`, filepath.Join(t.TempDir(), "absent")).Kind)
	for _, rule := range []string{`"kind": "sgd", "lr": "-1"`, `"kind": "lion", "lr": "1"`} {
		r := c.try("check", `{"rules": [{%s}]}`, rule)
		assert.Equal(t, badArgument, r.Kind)
		assert.Contains(t, r.Error, "parameter group 0")
	}
	c.add(1, 1)
	r := c.try("save", `{"dir": %q}`, t.TempDir())
	assert.Equal(t, fault.PendingGradient, r.Kind)
	assert.Regexp(t, "a checkpoint does not hold$", r.Error)
}

func TestOnlyASoundCheckpointReplacesTheWeights(t *testing.T) {
	c, dir := started(t, 1, 2), t.TempDir()
	c.call("save", `{"dir": %q, "shared": "AQID"}`, dir)
	assert.Equal(t, `"AQID"`, c.call("shared", `{"dir": %q}`, dir))
	c.add(1, 1)
	c.call("step", `{%s}`, plainSGD)

	file := filepath.Join(dir, "save-000001-rank-00000.arrow")
	sound, err := os.ReadFile(file)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, append([]byte{0}, sound[1:]...), 0o600))
	assert.Contains(t, c.try("load", `{"dir": %q}`, dir).Error, "damaged")
	assert.Equal(t, []float32{0, 1}, c.weights())

	require.NoError(t, os.WriteFile(file, sound, 0o600))
	c.call("load", `{"dir": %q}`, dir)
	assert.Equal(t, []float32{1, 2}, c.weights())
}
