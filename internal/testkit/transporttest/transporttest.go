// Package transporttest is the suite that every way of joining ranks passes, be they goroutines or processes.
package transporttest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
)

// A World is two or more ranks. Where they are processes, each runs the suite.
type World struct {
	Ranks int
	// Run is as comm.Run.
	Run func(ctx context.Context, body func(context.Context, comm.Group) error) error
	// Dir is an empty folder that all ranks share.
	Dir string
	// Large is a number of float32 values that the transport sends neither in one piece nor without the receiver's help.
	Large int
	// Own returns a rank's own device, if the transport has a way of its own for that one's memory.
	Own func(rank int) device.Device
}

// A placement returns each rank's device.
type placement func(rank int) device.Device

func allOn(on device.Device) placement { return func(int) device.Device { return on } }

// Test runs the suite. A check that fails on one rank does not end the test, which would leave the others waiting.
func (w World) Test(t *testing.T) {
	onDevices := func(test func(*testing.T, placement)) func(*testing.T) {
		return func(t *testing.T) {
			devicetest.Each(t, func(t *testing.T, on device.Device) { test(t, allOn(on)) })
			if w.Own != nil {
				t.Run("own", func(t *testing.T) { test(t, w.Own) })
			}
		}
	}
	t.Run("Uneven", onDevices(w.testUneven))
	t.Run("AnyOrder", onDevices(w.testAnyOrder))
	t.Run("NoWaiter", onDevices(w.testNoWaiter))
	t.Run("Close", onDevices(w.testClose))
	t.Run("Cancel", onDevices(w.testCancel))
	t.Run("Disorder", w.testDisorder)
	t.Run("Failure", w.testFailure)
	t.Run("Departure", w.testDeparture)
	t.Run("Interruption", w.testInterruption)
	t.Run("Engine", onDevices(w.testEngine))
}

// TransportOf returns what lies under a group.
func TransportOf(group comm.Group) comm.Transport {
	return rendezvous.Handle(group).Member().Transport()
}

// OnTransports runs body on each rank's bare transport.
func (w World) OnTransports(t *testing.T, body func(ctx context.Context, transport comm.Transport)) {
	t.Helper()
	assert.NoError(t, w.Run(t.Context(), func(ctx context.Context, group comm.Group) error {
		body(ctx, TransportOf(group))
		return nil
	}))
}

// Mark says that a rank has reached a point of the test, without touching the transport.
func (w World) Mark(t *testing.T, point string, rank int) {
	assert.NoError(t, os.WriteFile(w.Flag(t, point, rank), nil, 0o600))
}

// Await waits for a rank's Mark.
func (w World) Await(t *testing.T, point string, rank int) {
	marked := func() bool {
		_, err := os.Stat(w.Flag(t, point, rank))
		return err == nil
	}
	assert.Eventually(t, marked, time.Minute, 2*time.Millisecond, "rank %d never reached %q", rank, point)
}

// Meet is a barrier made of marks.
func (w World) Meet(t *testing.T, point string, rank int) {
	w.Mark(t, point, rank)
	for other := range w.Ranks {
		w.Await(t, point, other)
	}
}

// Flag returns the file that Mark makes.
func (w World) Flag(t *testing.T, point string, rank int) string {
	return filepath.Join(w.Dir, fmt.Sprint(strings.ReplaceAll(t.Name(), "/", "-"), "-", point, "-", rank))
}
