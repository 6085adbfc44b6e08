package kernels_test

import (
	"bytes"
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/backend/gpu/kernels"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
)

func TestNVRTCCompilesEveryKernel(t *testing.T) {
	_, library := gputest.Toolkit(t)
	gputest.Require(t) // The stand-in takes NVRTC's name first, for the other tests.
	compiler, err := nvidia.OpenNVRTC(library)
	require.NoError(t, err)
	for _, source := range kernels.Sources() {
		for _, arch := range []string{"sm_80", "sm_90"} {
			t.Run(source.Names[len(source.Names)-1]+"/"+arch, func(t *testing.T) {
				t.Parallel()
				image, warnings, err := source.Compile(compiler, arch)
				require.NoError(t, err)
				assert.Empty(t, warnings)
				cubin, err := elf.NewFile(bytes.NewReader(image))
				require.NoError(t, err)
				assert.Equal(t, elf.EM_CUDA, cubin.Machine)
				for _, name := range source.Kernels {
					assert.NotNil(t, cubin.Section(".text."+name), name)
				}
				if source.Names[0] == "update.cu" {
					assertRoundsAsTheCPU(t, cubin)
				}
			})
		}
	}
}

// assertRoundsAsTheCPU sees what the stand-in cannot: that NVRTC's options leave each operation rounded to nearest by
// itself, with subnormal numbers kept. The assembler fuses only operations that name no rounding.
func assertRoundsAsTheCPU(t *testing.T, cubin *elf.File) {
	section := cubin.Section(".nv_debug_ptx_txt")
	require.NotNil(t, section)
	ptx, err := section.Data()
	require.NoError(t, err)
	arithmetic := regexp.MustCompile(`\b(add|sub|mul|mad|fma|div|rcp|r?sqrt)(\.\w+)*\.f32\b`).FindAllString(string(ptx), -1)
	slices.Sort(arithmetic)
	assert.Equal(t, []string{"add.rn.f32", "div.rn.f32", "mul.rn.f32", "rcp.rn.f32", "sqrt.rn.f32", "sub.rn.f32"}, slices.Compact(arithmetic))
}

func TestEveryKernelOfTheCPUIsImplemented(t *testing.T) {
	var want, got []string
	files, _ := filepath.Glob("../../compute/*.go")
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, match := range regexp.MustCompile(`(?m)^func \(\w+ ([A-Z]\w*)\) Run\(\)`).FindAllSubmatch(text, -1) {
			want = append(want, string(match[1]))
		}
	}
	for _, kernel := range kernels.Implemented() {
		got = append(got, kernel.Name())
	}
	assert.ElementsMatch(t, want, got)
}
