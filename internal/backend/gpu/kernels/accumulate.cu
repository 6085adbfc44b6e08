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

// Sixteen threads take a block of squares. They move its values in fours, and then each is one of the CPU's lanes, which
// are folded in halves.
KERNEL(accumulate, TalliedSum) {
  constexpr int lanes = 16, teams = 256 / lanes;
  __shared__ Quad values[teams][(Tally::block + lanes) / 4];  // The padding puts a warp's two teams in different banks.
  __shared__ Tally own;
  if (threadIdx.x == 0) own = {};

  int team = threadIdx.x / lanes, lane = threadIdx.x % lanes;
  i64 blocksInRun = (k.Width + Tally::block - 1) / Tally::block;
  u32 largest = 0;
  for (i64 first = i64(blockIdx.x) * teams; first < k.Blocks; first += i64(gridDim.x) * teams) {
    i64 block = first + team, within = block % blocksInRun * Tally::block, start = block / blocksInRun * k.Width + within;
    int n = block < k.Blocks ? min(k.Width - within, i64(Tally::block)) : 0;
    for (int i = 4 * lane; i < n; i += 4 * lanes) values[team][i / 4] = sum(k, start + i, start + n);
    if (!k.Result) continue;

    __syncthreads();
    double squares = 0;
    for (int i = lane; i < n; i += lanes) {
      float v = values[team][i / 4][i % 4];
      squares = fma(double(v), double(v), squares);  // The square is exact either way.
      largest = max(largest, __float_as_uint(v) & ~signBit);
    }
    squares = overLanes(squares, Plus(), lanes);
    if (lane == 0) own.addBlock(squares);
    __syncthreads();
  }
  if (!k.Result) return;
  atomicMax(&own.largest, largest);
  __syncthreads();

  Tally& all = *k.Result.as<Tally>();
  if (threadIdx.x < Tally::limbs && own.squares[threadIdx.x] != 0) atomicAdd(&all.squares[threadIdx.x], own.squares[threadIdx.x]);
  if (threadIdx.x == 0) {
    atomicMax(&all.largest, own.largest);
    atomicMax(&all.nonFinite, own.nonFinite);
  }
}
