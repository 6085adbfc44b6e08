// A block sums one piece of a row.
KERNEL(sumPieces, PiecewiseSum) {
  i64 width = k.Src.len / k.Dst.len, row = blockIdx.x / k.Pieces, piece = (width + k.Pieces - 1) / k.Pieces;
  i64 lo = min(blockIdx.x % k.Pieces * piece, width);
  double sum = 0;
  visitRow(section(k.Src, row * width + lo, min(piece, width - lo)), [&](i64, float v) { sum += v; });
  sum = overBlock(sum, Plus());
  if (threadIdx.x > 0) return;
  if (k.Sums) {
    k.Sums.as<double>()[blockIdx.x] = sum;
  } else {
    k.Dst.set(row, sum / k.Divisor);
  }
}

KERNEL(joinPieces, PiecewiseSum) {
  double sum = 0;
  for (i64 i : eachInBlock(k.Pieces)) sum += k.Sums.as<double>()[blockIdx.x * k.Pieces + i];
  sum = overBlock(sum, Plus());
  if (threadIdx.x == 0) k.Dst.set(blockIdx.x, sum / k.Divisor);
}

KERNEL(fillEachRow, FillEachRow) {
  mapRows(k.Dst, Buffer{}, k.Src.len, [&](i64 row, i64, float) { return k.Src[row] / float(k.Divisor); });
}

// Orders as the values do, with NaN greatest and the two zeros equal.
inline u32 ordinal(float v) {
  u32 bits = v == 0 ? 0 : __float_as_uint(v);
  return v != v ? ~0u : bits & signBit ? ~bits : bits | signBit;
}

KERNEL(argMax, ArgMax) {
  u64 best = 0;  // The column is inverted in its lower half, so that the first wins a tie.
  visitRow(ownRow(k.Src), [&](i64 column, float v) { best = max(best, u64(ordinal(v)) << 32 | ~u32(column)); });
  best = overBlock(best, [](u64 a, u64 b) { return max(a, b); });
  if (threadIdx.x == 0) k.Dst.as<int>()[blockIdx.x] = ~u32(best);
}

KERNEL(pick, Pick) {
  for (i64 row : each(k.Dst.len)) k.Dst.set(row, k.Src[row * (k.Src.len / k.Dst.len) + k.Places.as<int>()[row]]);
}

KERNEL(pickGrad, PickGrad) {
  mapRows(k.Dst, Buffer{}, k.Src.len, [&](i64 row, i64 column, float) { return column == k.Places.as<int>()[row] ? k.Src[row] : 0; });
}

// A thread sums one column of one slab.
KERNEL(sumSlabs, SlabSums) {
  for (i64 i : each(k.Dst.len)) {
    i64 first = i / k.Cols * k.Depth, end = min(first + k.Depth, k.Rows), column = i % k.Cols;
    float sum = 0;
#pragma unroll 8
    for (i64 row = first; row < end; row++) sum += k.Src[row * k.Stride + column];
    k.Dst.set(i, sum);
  }
}

KERNEL(unitRows, UnitRows) {
  constexpr double shortestRow = 1e-12;
  Buffer dst = ownRow(k.Dst), src = ownRow(k.Src);
  double squares = 0;
  visitRow(src, [&](i64, double v) { squares += v * v; });
  double length = sqrt(overBlock(squares, Plus()));
  float factor = length < shortestRow ? 1 : 1 / length;
  if (threadIdx.x == 0) k.Factors.set(blockIdx.x, factor);
  for (i64 i : eachInBlock(dst.len)) dst.set(i, src[i] * factor);
}

KERNEL(unitRowsGrad, UnitRowsGrad) {
  Buffer dsrc = ownRow(k.DSrc), ddst = ownRow(k.DDst), dst = ownRow(k.Dst);
  double dot = 0;
  for (i64 i : eachInBlock(dst.len)) dot += double(ddst[i]) * dst[i];
  float along = overBlock(dot, Plus()), factor = k.Factors[blockIdx.x];
  for (i64 i : eachInBlock(dst.len)) dsrc.set(i, (ddst[i] - dst[i] * along) * factor);
}
