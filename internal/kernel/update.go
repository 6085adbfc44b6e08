package kernel

import "math"

// Adam holds the scalars of one Adam or AdamW step.
type Adam struct {
	Scale, Limit, L2, Shrink                float32
	Beta1Complement, Beta2, Beta2Complement float32
	InvSqrtCorrection2, Eps, StepSize       float32
}

// Update takes the step.
func (s *Adam) Update(master, grad, mean, variance []float32) {
	for i, w := range master {
		g := max(-s.Limit, min(s.Limit, grad[i]*s.Scale)) + float32(s.L2*w)
		m := mean[i] + float32((g-mean[i])*s.Beta1Complement)
		v := float32(variance[i]*s.Beta2) + float32(s.Beta2Complement*g*g)
		root := float32(math.Sqrt(float64(v)))
		master[i] = float32(w*s.Shrink) - float32(s.StepSize*(m/(float32(root*s.InvSqrtCorrection2)+s.Eps)))
		mean[i], variance[i] = m, v
	}
}
