// Package shape counts the elements of tensors.
package shape

// Len returns the number of elements in a shape that is known not to overflow. A scalar has one.
func Len(dims []int) int {
	n := 1
	for _, size := range dims {
		n *= size
	}
	return n
}
