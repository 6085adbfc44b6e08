package cpu

var (
	raise = raiseGo
	addAt = addAtGo
)

// Raise replaces each of best by the same element of values if that is greater, and then sets that element of
// places to place. NaN is the greatest value, so that no maximum hides one.
func Raise(best []float32, places []int32, values []float32, place int32) {
	checkLengths(len(best), len(places), len(values))
	raise(best, places, values, place)
}

func raiseGo(best []float32, places []int32, values []float32, place int32) {
	for i, v := range values {
		if !(v <= best[i]) && best[i] == best[i] {
			best[i], places[i] = v, place
		}
	}
}

// AddAt adds to sums those of values whose element of places is place, and zero for the others.
// It is the gradient of [Raise].
func AddAt(sums []float32, places []int32, values []float32, place int32) {
	checkLengths(len(sums), len(places), len(values))
	addAt(sums, places, values, place)
}

func addAtGo(sums []float32, places []int32, values []float32, place int32) {
	for i, v := range values {
		sums[i] += Choose(places[i] == place, v, 0)
	}
}
