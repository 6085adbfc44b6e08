// The one instruction of the tensor cores that kernels use, by the layouts in the PTX manual.
#include <array>
#include <bit>
#include <cstring>

#include "standin.h"

const unsigned long long* amongLanes(unsigned mask, unsigned long long own);

// Two registers of every lane, as their four halves.
struct Halves : std::array<std::array<unsigned short, 4>, 32> {
  explicit Halves(const unsigned* own) { memcpy(data(), amongLanes(~0u, own[0] | uint64_t(own[1]) << 32), sizeof *this); }
};

void onTensorCore(bool bfloat, float* c, const unsigned* a, const unsigned* b) {
  auto widen = [&](unsigned short v) { return bfloat ? std::bit_cast<float>(unsigned(v) << 16) : float(std::bit_cast<_Float16>(v)); };
  const Halves left[] = {Halves(a), Halves(a + 2)}, right(b);
  unsigned lane = threadIdx.x % 32;
  for (unsigned e = 0; e < 4; e++) {
    unsigned row = lane / 4 + e / 2 * 8, col = lane % 4 * 2 + e % 2;
    for (unsigned k = 0; k < 16; k++) {
      c[e] += widen(left[k / 8][row % 8 * 4 + k % 8 / 2][row / 8 * 2 + k % 2]) * widen(right[col * 4 + k % 8 / 2][k / 8 * 2 + k % 2]);
    }
  }
  if (lane == 0) count("16-bit FLOP", 2 * 16 * 8 * 16);
}
