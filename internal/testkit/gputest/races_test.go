package gputest_test

import (
	"os"
	"os/exec"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
)

const suspects = `
KERNEL(orderly, Fill) {
  __shared__ int each[64];
  each[threadIdx.x] = 1;
  __syncthreads();
  atomicAdd(k.Dst.as<int>(), each[threadIdx.x ^ 1]);
}

KERNEL(withNoBarrier, Fill) {
  __shared__ float each[64];
  each[threadIdx.x] = k.Value;
  float sum = overLanes(k.Value, Plus());
  k.Dst.set(blockIdx.x * 64 + threadIdx.x, sum + each[threadIdx.x ^ 1]);
}

KERNEL(inPlace, Fill) {
  float v = k.Dst[threadIdx.x];
  __syncthreads();
  k.Dst.set(blockIdx.x * 64 + threadIdx.x, v + 1);
}

KERNEL(halfAtomic, Fill) {
  atomicAdd(k.Dst.as<int>() + blockIdx.x, 1);
  k.Dst.set(2 + blockIdx.x * 64 + threadIdx.x, k.Dst.as<int>()[blockIdx.x]);
}

KERNEL(astray, Fill) { k.Dst.set(k.Dst.len + threadIdx.x, 1); }
`

func TestTheStandInFindsRaces(t *testing.T) {
	verdicts := [][2]string{
		{"orderly", "^PASS"},
		{"withNoBarrier", "withNoBarrier, block 1, thread .*: two threads of a block race"},
		{"inPlace", "inPlace, block 0, thread .*: two blocks race"},
		{"halfAtomic", "halfAtomic, .*: two threads of a block race"},
		{"astray", "astray, .*: memory is used that is not allocated"},
	}
	if gputest.Require(t); gputest.OnHardware() {
		t.Skip("it is a test of the stand-in")
	}
	suspect := os.Getenv("ZEROSHARD_TEST_SUSPECT")
	if suspect == "" {
		for _, verdict := range verdicts {
			child := exec.Command(os.Args[0], "-test.run=^TestTheStandInFindsRaces$")
			child.Env = slices.Concat(os.Environ(), []string{"ZEROSHARD_RACES=1", "ZEROSHARD_TEST_SUSPECT=" + verdict[0]})
			output, _ := child.CombinedOutput()
			assert.Regexp(t, verdict[1], string(output))
		}
		return
	}
	source := &gpu.Source{Files: fstest.MapFS{"suspects.cu": {Data: []byte(suspects)}}, Names: []string{"suspects.cu"}}
	kernels := map[string]gpu.Kernel[compute.Fill]{}
	for _, verdict := range verdicts {
		kernels[verdict[0]] = gpu.Define[compute.Fill](source, verdict[0])
	}
	g, err := gpu.Open(0, func(w *gpu.Work, k driver.Kernel) { kernels[suspect].Launch(w, 2, 64, k.(compute.Fill)) })
	require.NoError(t, err)
	values, err := g.Device().Alloc(device.Float32, 1024)
	require.NoError(t, err)
	g.Launch(compute.Fill{Dst: values})
	require.NoError(t, g.Close())
}
