package compute

import (
	"math"
	"slices"

	"github.com/zeroshard/zeroshard/device"
)

// CrossEntropy sets each element of Loss to -log softmax(row)[label], for a row of Logits and its int32 label.
// Stats, float32 [rows,2], receives each row's greatest logit and log sum exp(row - greatest). They are kept
// apart because their sum would lose the second beside a large first.
type CrossEntropy struct{ Loss, Stats, Logits, Labels device.Buffer }

// Run implements driver.Kernel.
func (k CrossEntropy) Run() {
	labels, stats := elements[int32](k.Labels), elements[float32](k.Stats)
	rowOperands{dst: k.Loss, a: k.Logits}.each(len(labels), func(first int, loss, logits, _, _ []float32) {
		classes := len(logits) / len(loss)
		for i := range loss {
			r, row := first+i, logits[i*classes:][:classes]
			greatest := float64(slices.Max(row))
			var sum float64
			for _, v := range row {
				sum += math.Exp(float64(v) - greatest)
			}
			logSum := math.Log(sum)
			stats[2*r], stats[2*r+1] = float32(greatest), float32(logSum)
			loss[i] = float32(greatest - float64(row[labels[r]]) + logSum)
		}
	})
}

// CrossEntropyGrad sets each row of DLogits to (softmax(row) - onehot(label)) times its element of DLoss.
type CrossEntropyGrad struct{ DLogits, DLoss, Stats, Logits, Labels device.Buffer }

// Run implements driver.Kernel.
func (k CrossEntropyGrad) Run() {
	labels, stats := elements[int32](k.Labels), elements[float32](k.Stats)
	rowOperands{dst: k.DLogits, a: k.Logits, b: k.DLoss}.each(len(labels), func(first int, dlogits, logits, dloss, _ []float32) {
		classes := len(logits) / len(dloss)
		for i, scale := range dloss {
			r, row, drow := first+i, logits[i*classes:][:classes], dlogits[i*classes:][:classes]
			greatest, logSum := float64(stats[2*r]), float64(stats[2*r+1])
			for j, v := range row {
				drow[j] = float32(math.Exp(float64(v)-greatest-logSum) * float64(scale))
			}
			drow[labels[r]] = float32(math.Expm1(float64(row[labels[r]])-greatest-logSum) * float64(scale))
		}
	})
}
