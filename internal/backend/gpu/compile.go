package gpu

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

// options leave each product rounded, as the CPU's update has it. A kernel that wants a fused one calls fmaf.
func options(arch string) []string {
	return []string{"--gpu-architecture=" + arch, "--std=c++17", "--fmad=false", "--device-as-default-execution-space", "-lineinfo"}
}

// Compile returns the source's machine code for an architecture such as "sm_90", and any warnings.
func (s *Source) Compile(compiler *nvidia.NVRTC, arch string) (image []byte, warnings string, err error) {
	text, err := s.text()
	if err != nil {
		return nil, "", err
	}
	return compiler.Compile(s.Names[len(s.Names)-1], text, options(arch))
}

// cachedImage is Compile, by way of the user's cache folder. A file there is named for all that it was made from, and
// starts with the hash of the rest, so one that is damaged or half written is made again.
func (s *Source) cachedImage(compiler *nvidia.NVRTC, arch string) ([]byte, error) {
	text, err := s.text()
	if err != nil {
		return nil, err
	}
	var major, minor int32
	compiler.Version(&major, &minor)
	key := sha256.Sum256(fmt.Append(nil, major, minor, options(arch), text))
	folder, uncached := os.UserCacheDir()
	path := filepath.Join(folder, "zeroshard", "kernels", fmt.Sprintf("%x", key[:16]))
	if file, _ := os.ReadFile(path); uncached == nil && len(file) > sha256.Size {
		if hash := sha256.Sum256(file[sha256.Size:]); bytes.HasPrefix(file, hash[:]) {
			return file[sha256.Size:], nil
		}
	}
	image, _, err := s.Compile(compiler, arch)
	if err == nil && uncached == nil && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		hash := sha256.Sum256(image)
		_ = os.WriteFile(path, append(hash[:], image...), 0o600) // With no cache it is only slower.
	}
	return image, err
}
