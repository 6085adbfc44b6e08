package kernel

import "math"

// The twins convert each product to float32, which forbids a compiler to fuse it with the next addition.
var (
	adam = adamGo
	sgd  = sgdGo
)

// Adam holds the scalars of one step of Adam or AdamW:
//
//	g = clamp(grad*Scale, -Limit, Limit) + L2*w
//	m = m + (g-m)*Beta1Complement
//	v = v*Beta2 + Beta2Complement*g*g
//	w = w*Shrink - StepSize*(m / (sqrt(v)*InvSqrtCorrection2 + Eps))
type Adam struct {
	Scale, Limit, L2, Shrink                float32
	Beta1Complement, Beta2, Beta2Complement float32
	InvSqrtCorrection2, Eps, StepSize       float32
}

// Update takes the step. It only reads grad.
func (s Adam) Update(master, grad, mean, variance []float32) {
	checkLengths(len(master), len(grad), len(mean), len(variance))
	adam(s, master, grad, mean, variance)
}

func adamGo(s Adam, master, grad, mean, variance []float32) {
	for i, w := range master {
		g := clamp(float32(grad[i]*s.Scale), s.Limit) + float32(s.L2*w)
		m := mean[i] + float32((g-mean[i])*s.Beta1Complement)
		v := float32(variance[i]*s.Beta2) + float32(float32(s.Beta2Complement*g)*g)
		root := float32(math.Sqrt(float64(v)))
		master[i] = float32(w*s.Shrink) - float32(s.StepSize*(m/(float32(root*s.InvSqrtCorrection2)+s.Eps)))
		mean[i], variance[i] = m, v
	}
}

// SGD holds the scalars of one step of gradient descent:
//
//	g = clamp(grad*Scale, -Limit, Limit) + L2*w
//	b = b*Momentum + g                     (with a velocity b)
//	g = g + Momentum*b if Nesterov, else b (likewise)
//	w = w - LR*g
type SGD struct {
	Scale, Limit, L2, Momentum, LR float32
	Nesterov                       bool
}

// Update takes the step, without momentum if velocity is empty. It only reads grad.
func (s SGD) Update(master, grad, velocity []float32) {
	checkLengths(len(master), len(grad))
	if len(velocity) > 0 {
		checkLengths(len(master), len(velocity))
	}
	sgd(s, master, grad, velocity)
}

func sgdGo(s SGD, master, grad, velocity []float32) {
	for i, w := range master {
		g := clamp(float32(grad[i]*s.Scale), s.Limit) + float32(s.L2*w)
		if len(velocity) > 0 {
			b := float32(velocity[i]*s.Momentum) + g
			velocity[i] = b
			if s.Nesterov {
				g += float32(s.Momentum * b)
			} else {
				g = b
			}
		}
		master[i] = w - float32(s.LR*g)
	}
}

// clamp lets a NaN through.
func clamp(v, limit float32) float32 {
	switch {
	case v > limit:
		return limit
	case v < -limit:
		return -limit
	}
	return v
}
