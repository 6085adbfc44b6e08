package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/host/parallel"
)

// Adam takes one step of Adam or AdamW, by the equations of [cpu.Adam], as AMSGrad if Peak is present. Its buffers
// are float32, but for Weights, which if present receives the new Master in 16 bits. Grad is only read.
type Adam struct {
	Master, Grad, Mean, Variance, Peak, Weights device.Buffer

	Scale, Limit, L2, Shrink                float32
	Beta1Complement, Beta2, Beta2Complement float32
	InvSqrtCorrection2, Eps, StepSize       float32
}

// Run implements driver.Kernel.
func (k Adam) Run() {
	step := cpu.Adam{
		Scale: k.Scale, Limit: k.Limit, L2: k.L2, Shrink: k.Shrink,
		Beta1Complement: k.Beta1Complement, Beta2: k.Beta2, Beta2Complement: k.Beta2Complement,
		InvSqrtCorrection2: k.InvSqrtCorrection2, Eps: k.Eps, StepSize: k.StepSize,
	}
	master, grad, mean, variance := floats(k.Master), floats(k.Grad), floats(k.Mean), floats(k.Variance)
	peak, weights := k.Peak, k.Weights
	checkLen(len(master), k.Grad, k.Mean, k.Variance)
	checkOptionalLen(len(master), peak, weights)
	streamRuns(len(master), func(lo, hi int) {
		step.Update(master[lo:hi], grad[lo:hi], mean[lo:hi], variance[lo:hi], floats(section(peak, lo, hi)))
		narrow(section(weights, lo, hi), master[lo:hi])
	})
}

// Adam8 takes one step of AdamW, by the equations of [cpu.Adam8]. Its buffers are as Adam's, but for Mean and Variance,
// which are [device.Mean8] and [device.Variance8] and start with a block.
type Adam8 struct {
	Master, Grad, Mean, Variance, Weights device.Buffer
	cpu.Adam8
}

// Run implements driver.Kernel.
func (k Adam8) Run() {
	master, grad := floats(k.Master), floats(k.Grad)
	checkLen(len(master), k.Grad, k.Mean, k.Variance)
	checkOptionalLen(len(master), k.Weights)
	parallel.For(len(master), streamPiece, func(lo, end int) {
		for ; lo < end; lo += streamTile {
			hi := min(lo+streamTile, end)
			k.Update(master[lo:hi], grad[lo:hi], elements[byte](k.Mean.Slice(lo, hi)), elements[byte](k.Variance.Slice(lo, hi)))
			narrow(section(k.Weights, lo, hi), master[lo:hi])
		}
	})
}

// SGD takes one step of gradient descent, by the equations of [cpu.SGD], with momentum if Velocity is
// present. Its buffers are as Adam's.
type SGD struct {
	Master, Grad, Velocity, Weights device.Buffer

	Scale, Limit, L2                  float32
	Momentum, DampeningComplement, LR float32
	Nesterov                          bool
}

// Run implements driver.Kernel.
func (k SGD) Run() {
	step := cpu.SGD{
		Scale: k.Scale, Limit: k.Limit, L2: k.L2,
		Momentum: k.Momentum, DampeningComplement: k.DampeningComplement, LR: k.LR, Nesterov: k.Nesterov,
	}
	master, grad, velocity, weights := floats(k.Master), floats(k.Grad), k.Velocity, k.Weights
	checkLen(len(master), k.Grad)
	checkOptionalLen(len(master), velocity, weights)
	streamRuns(len(master), func(lo, hi int) {
		step.Update(master[lo:hi], grad[lo:hi], floats(section(velocity, lo, hi)))
		narrow(section(weights, lo, hi), master[lo:hi])
	})
}
