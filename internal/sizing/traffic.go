package sizing

import "github.com/zeroshard/zeroshard/zero"

// DiskTraffic estimates the bytes that a process reads and writes in a step.
func (j Job) DiskTraffic(s Sizes) (read, written int64) {
	if s.Disk == 0 {
		return 0, 0
	}
	e, passes, saved := s.Engine, int64(j.Passes), s.Activations.Saved
	// With no room to spare, a pass reads the weights forward and backward and adds to the gradient, and the update
	// reads and writes the rest.
	read = passes*(2*e.Weights+e.Gradients+saved) + e.Masters + e.State
	written = passes*(e.Gradients+saved) + e.Trained + e.Masters + e.State
	// What stays in memory saves its share of that. The pages that are on their way in and out save nothing.
	stays := s.Pool/int64(j.Local) - s.working() - e.Least
	share := float64(j.Local) * max(0, 1-float64(max(stays, 0))/float64(s.stored()))
	return int64(share * float64(read)), int64(share * float64(written))
}

// NetworkTraffic estimates the bytes that a rank receives from the others in a step. It sends as many.
func (j Job) NetworkTraffic() int64 {
	var weights, trained, gradients int64
	for _, spec := range j.Specs {
		precision := spec.Precision
		if precision == 0 {
			precision = j.Config.Precision
		}
		bytes := Elements(spec) * int64(precision.Size())
		if weights += bytes; !spec.Frozen {
			trained, gradients = trained+bytes, gradients+4*Elements(spec)
		}
	}
	passes, tiedWeights, tiedGradients := int64(j.Passes), int64(j.Tied*j.Config.Precision.Size()), int64(0)
	if gradients > 4*int64(j.Tied) && !j.Specs[0].Frozen {
		tiedGradients = 4 * int64(j.Tied)
	}
	whole := map[zero.Stage]int64{
		zero.Stage1: gradients + trained,
		zero.Stage2: passes*(gradients+tiedGradients) + trained,
		zero.Stage3: passes * (gradients + tiedGradients + 2*weights + tiedWeights),
	}[j.Config.Stage]
	return whole / int64(j.Ranks) * int64(j.Ranks-1)
}
