package cpu

// The twins here convert each product to float32, which forbids a compiler to fuse it with the next addition.

// Adam holds the scalars of one step of Adam or AdamW:
//
//	g = clamp(grad*Scale, -Limit, Limit) + L2*w
//	m = m + (g-m)*Beta1Complement
//	v = v*Beta2 + Beta2Complement*g*g
//	w = w*Shrink - StepSize*(m / (sqrt(v)*InvSqrtCorrection2 + Eps))
//
// AMSGrad keeps a peak p, which takes the place of v in the last line. If either is NaN, p stays as it is:
//
//	p = v if v > p, else p
type Adam struct {
	Scale, Limit, L2, Shrink                float32
	Beta1Complement, Beta2, Beta2Complement float32
	InvSqrtCorrection2, Eps, StepSize       float32
}

// Update takes the step, as AMSGrad unless peak is empty. It only reads grad.
func (s Adam) Update(master, grad, mean, variance, peak []float32) {
	checkLengths(len(master), len(grad), len(mean), len(variance))
	if len(peak) == 0 {
		adam(s, master, grad, mean, variance)
		return
	}
	checkLengths(len(master), len(peak))
	amsgrad(s, master, grad, mean, variance, peak)
}

func adamGo(s Adam, master, grad, mean, variance []float32) {
	for i, w := range master {
		m, v := s.moments(gradient(grad[i], w, s.Scale, s.Limit, s.L2), mean[i], variance[i])
		master[i], mean[i], variance[i] = s.descend(w, m, v), m, v
	}
}

func amsgradGo(s Adam, master, grad, mean, variance, peak []float32) {
	for i, w := range master {
		m, v := s.moments(gradient(grad[i], w, s.Scale, s.Limit, s.L2), mean[i], variance[i])
		if v > peak[i] {
			peak[i] = v
		}
		master[i], mean[i], variance[i] = s.descend(w, m, peak[i]), m, v
	}
}

// moments returns the next m and v. It and descend take a pointer, or each inlined call would copy the scalars.
func (s *Adam) moments(g, m, v float32) (mean, variance float32) {
	return m + float32((g-m)*s.Beta1Complement), float32(v*s.Beta2) + float32(float32(s.Beta2Complement*g)*g)
}

// descend returns the next w.
func (s *Adam) descend(w, m, v float32) float32 {
	return float32(w*s.Shrink) - float32(s.StepSize*(m/(float32(root(v)*s.InvSqrtCorrection2)+s.Eps)))
}

// SGD holds the scalars of one step of gradient descent:
//
//	g = clamp(grad*Scale, -Limit, Limit) + L2*w
//	b = b*Momentum + DampeningComplement*g (with a velocity b)
//	g = g + Momentum*b if Nesterov, else b (likewise)
//	w = w - LR*g
type SGD struct {
	Scale, Limit, L2                  float32
	Momentum, DampeningComplement, LR float32
	Nesterov                          bool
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
		g := gradient(grad[i], w, s.Scale, s.Limit, s.L2)
		if len(velocity) > 0 {
			b := float32(velocity[i]*s.Momentum) + float32(s.DampeningComplement*g)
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

// gradient returns the g that every rule starts with.
func gradient(grad, w, scale, limit, l2 float32) float32 {
	return clamp(float32(grad*scale), limit) + float32(l2*w)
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
