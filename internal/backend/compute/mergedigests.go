package compute

import "github.com/zeroshard/zeroshard/device"

// MergeDigests sets Merged to the digests of all the logits that Digests cover. All are float32.
type MergeDigests struct {
	Merged  device.Buffer
	Digests []device.Buffer
}

// Run implements driver.Kernel.
func (k MergeDigests) Run() {
	merged := floats(k.Merged)
	eachSample(len(merged)/DigestLen, k.Digests, func(i int, s softmax) {
		d := merged[i*DigestLen:]
		d[digestShift], d[digestOthers], d[digestLabel] = float32(s.shift), float32(s.others), float32(s.label)
	})
}

// MergeDigestsGrad sets those of DDigests that are present to the gradients of a MergeDigests.
type MergeDigestsGrad struct {
	DDigests, Digests []device.Buffer
	DMerged           device.Buffer
}

// Run implements driver.Kernel.
func (k MergeDigestsGrad) Run() {
	dmerged := floats(k.DMerged)
	eachSample(len(dmerged)/DigestLen, k.Digests, func(i int, s softmax) {
		s.spread(i, k.DDigests, k.Digests, float64(dmerged[i*DigestLen+digestOthers]), dmerged[i*DigestLen+digestLabel])
	})
}
