package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/kernel"
)

// Adam takes one step of Adam or AdamW. Weights, if present, receives the new Master in 16 bits.
type Adam struct {
	Master, Grad, Mean, Variance, Weights device.Buffer

	Scale, Limit, L2, Shrink                float32
	Beta1Complement, Beta2, Beta2Complement float32
	InvSqrtCorrection2, Eps, StepSize       float32
}

// Run implements driver.Kernel.
func (k Adam) Run() {
	step := kernel.Adam{
		Scale: k.Scale, Limit: k.Limit, L2: k.L2, Shrink: k.Shrink,
		Beta1Complement: k.Beta1Complement, Beta2: k.Beta2, Beta2Complement: k.Beta2Complement,
		InvSqrtCorrection2: k.InvSqrtCorrection2, Eps: k.Eps, StepSize: k.StepSize,
	}
	master := elements[float32](k.Master)
	step.Update(master, elements[float32](k.Grad), elements[float32](k.Mean), elements[float32](k.Variance))
	narrow(k.Weights, master)
}

// SGD takes one step of gradient descent, with momentum if Velocity is present.
type SGD struct {
	Master, Grad, Velocity, Weights device.Buffer

	Scale, Limit, L2, Momentum, LR float32
	Nesterov                       bool
}

// Run implements driver.Kernel.
func (k SGD) Run() {
	master, grad, velocity := elements[float32](k.Master), elements[float32](k.Grad), elements[float32](k.Velocity)
	for i, w := range master {
		g := max(-k.Limit, min(k.Limit, grad[i]*k.Scale)) + float32(k.L2*w)
		if velocity != nil {
			velocity[i] = float32(velocity[i]*k.Momentum) + g
			if k.Nesterov {
				g += float32(k.Momentum * velocity[i])
			} else {
				g = velocity[i]
			}
		}
		master[i] = w - float32(k.LR*g)
	}
	narrow(k.Weights, master)
}
