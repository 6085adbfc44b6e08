package compute

import "testing"

func TestRotaryMatchesFloat64(t *testing.T) {
	s := newSource()
	for _, shape := range [][4]int{{0, 3, 1, 2}, {2, 0, 1, 2}, {2, 3, 1, 0}, {3, 37, 2, 11}, {1, 5000, 1, 2}} {
		batch, seq, heads, half := shape[0], shape[1], shape[2], shape[3]
		for turn, sign := range []float64{1, -1} {
			n := batch * seq * heads * 2 * half
			k := Rotary{unwritten(s.dtype(), n), s.normal(s.dtype(), n), s.normal(single(), batch*seq*2*half), heads, 2 * half, turn == 1}
			angles := float64s(k.Angles)
			k.Run()
			want := make([]exact, n)
			for i, v := range float64s(k.X) {
				at := i/(heads*2*half)*2*half + i%half
				cos, sin := angles[at], sign*angles[at+half]
				want[i].add(v * cos)
				if i%(2*half) < half {
					want[i+half].add(v * sin)
				} else {
					want[i-half].add(-v * sin)
				}
			}
			requireNear(t, want, k.Y, "Y", shape)
		}
	}
}
