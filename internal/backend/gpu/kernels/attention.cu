// The query of a row of a tile, numbered in the order [Batch, Heads, Seq].
inline i64 queryOf(const Tile& t, i64 row) {
  i64 head = (t.Bundle.First + row / t.Queries.Len) * (t.Heads / t.KVHeads) + t.Member;
  return head * t.Seq + t.Queries.First + row % t.Queries.Len;
}

// One thread's share of a row of a tile. Threads past the last row have nothing in theirs, and only join the shuffles.
struct Row {
  const Tile& tile;
  int lanes, lane;
  i64 index, query, seen;
  bool real;
  u64 draws;

  Row(const Tile& t, int lanes) : tile(t), lanes(lanes), lane(threadIdx.x % lanes) {
    index = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / lanes;
    real = index < t.Bundle.Len * t.Queries.Len;
    if (!real) index = 0;
    query = queryOf(t, index);
    seen = t.Causal ? min(t.Past + query % t.Seq + 1 - t.Keys.First, t.Keys.Len) : t.Keys.Len;
    draws = splitKey(t.Draws.key, query);
  }

  Steps upTo(i64 n) const { return {lane, real ? n : 0, lanes}; }
  float* in(const Buffer& b, i64 width) const { return b.as<float>() + index * width; }

  // What dropout multiplies a key's weight by.
  float mask(i64 key) const {
    if (tile.Dropout == 0) return 1;
    return drawUniform(draws, tile.Keys.First + key) < tile.Dropout ? 0 : 1 / (1 - tile.Dropout);
  }
};

// Turns scores into weights relative to the greatest score so far, and fades the earlier sums if that has risen.
KERNEL(weigh, SoftmaxSoFar) {
  const Tile& t = k.Of;
  Row row(t, k.Lanes);
  float *scores = row.in(k.Scores, t.Keys.Len), *shift = row.in(k.Shifts, 1), *sum = row.in(k.Sums, 1);
  bool keeper = row.real && row.lane == 0, later = t.Keys.First > 0;
  constexpr float lowest = -0x1.fffffep127f;

  // Only one lane touches the row's shift and sum.
  float before = overLanes(keeper && later ? *shift : lowest, Greater(), k.Lanes), greatest = before, total = 0;
  for (i64 j : row.upTo(row.seen)) greatest = Greater()(greatest, scores[j] * t.Scale);
  greatest = overLanes(greatest, Greater(), k.Lanes);
  for (i64 j : row.upTo(t.Keys.Len)) {
    float weight = j < row.seen ? expf(scores[j] * t.Scale - greatest) : 0;
    total += weight;
    scores[j] = weight * row.mask(j);
  }
  total = overLanes(total, Plus(), k.Lanes);

  float fade = expf(before - greatest);
  for (i64 j : row.upTo(later ? t.Dim : 0)) row.in(k.Y, t.Dim)[j] *= fade;
  if (keeper) *shift = greatest, *sum = later ? *sum * fade + total : total;
}

KERNEL(normalise, SoftmaxSoFar) {
  for (i64 i : each(k.Y.len)) {
    i64 row = i / k.Of.Dim;
    k.Y.as<float>()[i] /= k.Sums[row];
    if (i % k.Of.Dim == 0) k.LogSums.set(queryOf(k.Of, row), k.Shifts[row] + log(double(k.Sums[row])));
  }
}

// Turns scores into weights, and the weights' gradients into those of the unscaled scores.
KERNEL(throughSoftmax, ScoreGrads) {
  const Tile& t = k.Of;
  Row row(t, k.Lanes);
  float *scores = row.in(k.Scores, t.Keys.Len), *grads = row.in(k.Grads, t.Keys.Len);

  // The gradients' weighted mean over all keys is the dot product of the result and its gradient.
  float mean = 0, logSum = k.LogSums[row.query];
  for (i64 j : row.upTo(t.Dim)) mean += row.in(k.Y, t.Dim)[j] * row.in(k.DY, t.Dim)[j];
  mean = overLanes(mean, Plus(), k.Lanes);
  for (i64 j : row.upTo(t.Keys.Len)) {
    if (j < row.seen) {
      float weight = expf(scores[j] * t.Scale - logSum), mask = row.mask(j);
      scores[j] = weight * mask, grads[j] = weight * (grads[j] * mask - mean) * t.Scale;
    } else {
      scores[j] = grads[j] = 0;
    }
  }
}
