//go:build !linux

package swap

func (f osFile) Grow(offset, n int64) error { return f.Truncate(offset + n) }
