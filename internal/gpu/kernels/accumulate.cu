// Package norm's tally. It is made of integers, so atomics may add to it in any order.
struct Tally {
  static constexpr int block = 256, limbs = 20, limbBits = 32, unit = -298;

  u64 squares[limbs];
  u32 largest;  // Magnitudes order as their bits do, with NaN last.
  u32 nonFinite;

  void addBlock(double sum) {
    constexpr u64 limbMask = (1ull << limbBits) - 1, hidden = 1ull << 52;
    u64 bits = __double_as_longlong(sum), significand = (bits & (hidden - 1)) | hidden;
    int exponent = bits >> 52 & 0x7ff, shift = exponent - 1075 - unit;
    if (exponent == 0x7ff) atomicMax(&nonFinite, 1u);
    if (exponent == 0x7ff || exponent == 0) return;
    if (shift < 0) significand >>= -shift, shift = 0;
    int limb = shift / limbBits, within = shift % limbBits;
    u64 upper = significand >> (limbBits - within);
    atomicAdd(&squares[limb], significand << within & limbMask);
    atomicAdd(&squares[limb + 1], upper & limbMask);
    atomicAdd(&squares[limb + 2], upper >> limbBits);
  }
};

// The sum's values from i up to end, at most four, with zeros for the rest.
inline Quad sum(const TalliedSum& k, i64 i, i64 end) {
  Buffer dst = {k.Dst.data, end, Float32};
  Quad total = k.Keep ? dst.quad(i) : Quad{};
  for (i64 s = 0; s < k.Srcs.len; s++) {
    Quad v = Buffer{k.Srcs[s].data, end, k.Srcs[s].type}.quad(i);
#pragma unroll
    for (int j = 0; j < 4; j++) total[j] = k.Keep || s > 0 ? total[j] + v[j] : v[j];
  }
  if (!k.Keep || k.Srcs.len > 0) dst.setQuad(i, total);
  return total;
}

// Four threads take a block of squares, and sum it in the CPU's order: in 16 lanes, which are then folded in halves.
KERNEL(accumulate, TalliedSum) {
  __shared__ Tally own;
  if (threadIdx.x == 0) own = {};
  __syncthreads();

  i64 block = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / 4, blocksInRun = (k.Width + Tally::block - 1) / Tally::block;
  i64 run = block / blocksInRun * k.Width, start = run + block % blocksInRun * Tally::block;
  i64 end = run < k.Dst.len ? min(start + Tally::block, run + k.Width) : 0;
  double lanes[4] = {};
  u32 largest = 0;
  for (i64 i = start + threadIdx.x % 4 * 4; i < end; i += 16) {
    Quad v = sum(k, i, end);
#pragma unroll
    for (int j = 0; j < 4; j++) {
      lanes[j] = fma(double(v[j]), double(v[j]), lanes[j]);  // The square is exact either way.
      largest = max(largest, __float_as_uint(v[j]) & ~signBit);
    }
  }
  if (!k.Result) return;

#pragma unroll
  for (int j = 0; j < 4; j++) lanes[j] = overLanes(lanes[j], Plus(), 4);
  if (threadIdx.x % 4 == 0) own.addBlock((lanes[0] + lanes[2]) + (lanes[1] + lanes[3]));
  atomicMax(&own.largest, largest);
  __syncthreads();

  Tally& all = *k.Result.as<Tally>();
  if (threadIdx.x < Tally::limbs && own.squares[threadIdx.x] != 0) atomicAdd(&all.squares[threadIdx.x], own.squares[threadIdx.x]);
  if (threadIdx.x == 0) {
    atomicMax(&all.largest, own.largest);
    atomicMax(&all.nonFinite, own.nonFinite);
  }
}
