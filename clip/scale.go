package clip

// A LossScale says what the loss is multiplied by before backward, so that small gradients survive float16.
// The zero LossScale is a constant 1.
type LossScale struct {
	// Initial is the first scale. Zero means 1 for a static scale, and 65536 for a dynamic one.
	Initial float64
	// GrowthInterval is the number of good steps in a row after which the scale grows.
	// Zero makes the scale static, and then the fields below must be zero too.
	GrowthInterval int
	// Growth and Backoff multiply the scale when it grows and shrinks. Zero means 2 and 0.5.
	Growth, Backoff float64
	// Hysteresis is the number of overflows, since the scale last grew, at which it starts to shrink.
	// Zero means 1: every overflow shrinks it.
	Hysteresis int
	// Min is the floor that the scale never shrinks below. Zero means the least normal float32.
	Min float64
}

// Static returns a loss scale that never changes.
func Static(scale float64) LossScale { return LossScale{Initial: scale} }

// Dynamic returns the loss scale of PyTorch's GradScaler, with its defaults.
func Dynamic() LossScale { return LossScale{Initial: 65536, GrowthInterval: 2000} }

// A ScaleState is all that a dynamic loss scale has learnt from the steps so far.
type ScaleState struct {
	Scale     float64
	GoodSteps int // since the last overflow or growth
	Overflows int // since the last growth
}
