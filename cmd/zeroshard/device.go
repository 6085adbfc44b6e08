package main

import "github.com/zeroshard/zeroshard/internal/train/sizing"

// deviceFlags say what a command computes on.
type deviceFlags struct {
	Device       string     `group:"Engine" placeholder:"NAME" default:"cpu" enum:"cpu,cuda" help:"cpu, or cuda for NVIDIA GPUs, which the ranks take in turn."`
	DeviceMemory deviceSize `group:"Engine" placeholder:"SIZE" help:"Cap on what each process allocates on each GPU, such as 8GiB, or min for the least; the rest goes to the host, under --memory. Default: ${gpu_default}."`
}

func (d deviceFlags) check(f *faults) {
	f.That(d.DeviceMemory == 0 || d.Device == "cuda", "--device", d.Device, "cuda for --device-memory to apply")
}

// A deviceSize is a size, or "min".
type deviceSize size

func (s *deviceSize) UnmarshalText(text []byte) error {
	if string(text) == "min" {
		*s = sizing.Minimum
		return nil
	}
	return (*size)(s).UnmarshalText(text)
}
