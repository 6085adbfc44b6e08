package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

func pair() {
	dst, first, second, i := base("dst"), base("first"), base("second"), counter()
	repeat(i, length("dst"), lanes, func() {
		low, high := YMM(), YMM()
		VPMOVZXWD(Mem{Base: first, Index: i, Scale: 2}, low)
		VPMOVZXWD(Mem{Base: second, Index: i, Scale: 2}, high)
		VPSLLD(U8(16), high, high)
		VPOR(high, low, low)
		VMOVUPS(low, element(dst, i))
	})
}

// Neither avo nor Go's assembler knows VDPBF16PS. VPDPWSSD has the same operands and all but one bit pair of its encoding, so it
// stands in until the registers are chosen.
var standIn = regexp.MustCompile(`VPDPWSSD +Z(\d+), Z(\d+), Z(\d+)`)

// spellPairProducts replaces each stand-in in the output with the bytes of EVEX.512.F3.0F38.W0 52 /r.
func spellPairProducts(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, standIn.ReplaceAllFunc(text, func(line []byte) []byte {
		var z [3]int
		for i, digits := range standIn.FindSubmatch(line)[1:] {
			z[i], _ = strconv.Atoi(string(digits)) // They are digits.
		}
		rm, v, reg := z[0], z[1], z[2]
		not := func(register, bit int) int { return ^register >> bit & 1 }
		p0 := not(reg, 3)<<7 | not(rm, 4)<<6 | not(rm, 3)<<5 | not(reg, 4)<<4 | 0b10
		p1, p2 := ^v&15<<3|0b110, 0b10<<5|not(v, 4)<<3
		return fmt.Appendf(nil, "LONG $0x%02x%02x%02x62; WORD $0x%02x52 // VDPBF16PS Z%d, Z%d, Z%d", p2, p1, p0, 0b11<<6|reg&7<<3|rm&7, rm, v, reg)
	}), 0o666)
}
