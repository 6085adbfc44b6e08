// Attention a tile of scores at a time, as in FlashAttention: the scores never leave the registers, and a tile that the mask
// hides is never computed.

// What a block computes: the results of one head of one sample, at a tile's worth of positions and of dimensions.
struct Share {
  const AttentionBatch& of;
  int sample, head, position, dim;

  // Dimensions change fastest, and then heads. The positions with most work under a mask come first.
  static Share ofBlock(const AttentionLaunch& k, bool ofKeys) {
    const AttentionBatch* b = k.Batches.end() - 1;
    while (b->FirstBlock > blockIdx.x) b--;
    i64 heads = ofKeys ? b->KVHeads : b->Heads, slices = (b->Dim + side - 1) / side, n = blockIdx.x - b->FirstBlock;
    i64 section = n / slices / heads / b->Batch;
    if (!ofKeys) section = (b->Seq - 1) / side - section;
    return {*b, int(n / slices / heads % b->Batch), int(n / slices % heads), int(section * side), int(n % slices * side)};
  }

  i64 group() const { return of.Heads / of.KVHeads; }

  Window view(const Heads& h, i64 head, i64 positions) const {
    i64 pitch = h.Buffer.len / (of.Batch * positions);
    Window all = {h.Buffer.as<u8>(), int(h.Buffer.type), int(pitch), int(positions), int(of.Dim)};
    return all.skip(sample * positions * pitch + (h.First + head) * of.Dim);
  }
  Window byQuery(const Heads& h, i64 queryHead) const { return view(h, queryHead, of.Seq); }
  Window byKey(const Heads& h, i64 queryHead) const { return view(h, queryHead / group(), of.Past + of.Seq); }

  // The number of a head's first query, in the order [Batch, Heads, Seq].
  i64 firstQuery(i64 queryHead) const { return (sample * of.Heads + queryHead) * of.Seq; }

  // How many keys a query sees.
  i64 seen(i64 query) const { return of.Past + (of.Causal ? min(query + 1, of.Seq) : of.Seq); }

  // Sets the number that a buffer has for one of the thread's two queries, which several threads have computed.
  void setForQuery(const Buffer& b, int half, float v) const {
    i64 query = position + Fragment::row(half);
    if (dim == 0 && threadIdx.x % 4 == 0 && query < of.Seq) b.as<float>()[firstQuery(head) + query] = v;
  }
};

// What the mask and dropout do to a thread's part of a tile of scores, whose rows are queries or else keys.
struct Mask {
  u32 hidden = 0, dropped = 0;  // a bit for each value
  float gain;

  Mask(const Share& s, i64 queryHead, i64 firstQuery, i64 firstKey, bool rowsAreKeys) : gain(1 / (1 - s.of.Dropout)) {
    if (s.of.Dropout == 0 && firstQuery + side <= s.of.Seq && firstKey + side <= s.seen(firstQuery)) return;
#pragma unroll 1
    for (int i = 0; i < Fragment::size; i++) {
      int row = Fragment::row(Fragment::half(i)), col = Fragment::col(i);
      i64 query = firstQuery + (rowsAreKeys ? col : row), key = firstKey + (rowsAreKeys ? row : col);
      if (query >= s.of.Seq || key >= s.seen(query)) {
        hidden |= 1u << i;
      } else if (s.of.Dropout != 0 && drawUniform(splitKey(s.of.Draws.key, s.firstQuery(queryHead) + query), key) < s.of.Dropout) {
        dropped |= 1u << i;
      }
    }
  }

  bool hides(int i) const { return hidden >> i & 1; }
  float kept(int i) const { return dropped >> i & 1 ? 0 : gain; }

  // Turns a score into its weight, and that weight's gradient into the unscaled score's.
  void throughSoftmax(int i, float scale, float logSum, float mean, float& score, float& grad) const {
    float weight = expf(score * scale - logSum);
    score = hides(i) ? 0 : weight * kept(i), grad = hides(i) ? 0 : weight * (grad * kept(i) - mean) * scale;
  }
};

// The rows of an operand at a block's own positions.
template <DType type>
struct OwnRows {
  Window rows;
  Left<type> values{};
  bool loaded = false;  // They stay from tile to tile if one holds all dimensions.

  // Returns their dot products with the first rows of another operand. It leaves the tile with those from a dimension on.
  Fragment dots(const Window& others, Tile<type>& tile, int last) {
    Fragment sums = {};
    int dim = last;
#pragma unroll 1
    do {
      dim = dim + side < rows.cols ? dim + side : 0;
      if (!loaded) tile.load(rows.from(0, dim)), tile.copyTo(values), loaded = rows.cols <= side;
      tile.load(others.from(0, dim));
      multiply<true>(sums, values, tile, rows.cols - dim);
    } while (dim != last);
    return sums;
  }
};

// Each query keeps its greatest score so far, and its sums relative to that: of weights, and of weighted values.
template <DType type>
void attend(const Share& s, Tile<type>* tiles) {
  constexpr float lowest = -0x1.fffffep127f;
  OwnRows<type> queries{s.byQuery(s.of.Q, s.head).from(s.position, 0)};
  Window keys = s.byKey(s.of.K, s.head), values = s.byKey(s.of.V, s.head);
  float greatest[] = {lowest, lowest}, sum[] = {0, 0}, scale = s.of.Scale;
  Fragment y = {};
  for (int key = 0, end = s.seen(s.position + side - 1); key < end; key += side) {
    Fragment weights = queries.dots(keys.from(key, 0), tiles[0], s.dim);
    Mask mask(s, s.head, s.position, key, false);
    float fade[] = {greatest[0], greatest[1]};
    EACH_OF_FRAGMENT(i) {
      weights.at[i] = mask.hides(i) ? -infinity() : weights.at[i] * scale;
      greatest[Fragment::half(i)] = Greater()(greatest[Fragment::half(i)], weights.at[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
      greatest[half] = overRow(greatest[half], Greater());
      fade[half] = expf(fade[half] - greatest[half]);
      sum[half] *= fade[half];
    }
    EACH_OF_FRAGMENT(i) {
      float weight = expf(weights.at[i] - greatest[Fragment::half(i)]);
      sum[Fragment::half(i)] += weight, y.at[i] *= fade[Fragment::half(i)], weights.at[i] = weight * mask.kept(i);
    }
    tiles[1].load(values.from(key, s.dim));
    multiply<false>(y, Left<type>(weights), tiles[1], end - key);
  }
#pragma unroll
  for (int half = 0; half < 2; half++) {
    sum[half] = overRow(sum[half], Plus());
    s.setForQuery(s.of.LogSums, half, greatest[half] + log(double(sum[half])));
    sum[half] = 1 / sum[half];
  }
  EACH_OF_FRAGMENT(i) y.at[i] *= sum[Fragment::half(i)];
  y.store(s.byQuery(s.of.Y, s.head).from(s.position, s.dim));
}

// It leaves the Means too: each is the dot product of a query's result and that result's gradient.
template <DType type>
void queryGrads(const Share& s, Tile<type>* tiles) {
  OwnRows<type> queries{s.byQuery(s.of.Q, s.head).from(s.position, 0)}, dy{s.byQuery(s.of.DY, s.head).from(s.position, 0)};
  Window y = s.byQuery(s.of.Y, s.head).from(s.position, 0), keys = s.byKey(s.of.K, s.head), values = s.byKey(s.of.V, s.head);
  float mean[] = {0, 0}, logSum[2], scale = s.of.Scale;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    int row = Fragment::row(half);
#pragma unroll 1
    for (int dim = threadIdx.x % 4; dim < y.cols; dim += 4) mean[half] += y(row, dim) * dy.rows(row, dim);
    mean[half] = overRow(mean[half], Plus());
    s.setForQuery(s.of.Means, half, mean[half]);
    logSum[half] = s.of.LogSums.as<float>()[s.firstQuery(s.head) + s.position + min(row, y.rows - 1)];
  }
  Fragment dq = {};
  for (int key = 0, end = s.of.DQ.Buffer ? s.seen(s.position + side - 1) : 0; key < end; key += side) {
    Fragment weights = queries.dots(keys.from(key, 0), tiles[0], s.dim), grads = dy.dots(values.from(key, 0), tiles[1], s.dim);
    Mask mask(s, s.head, s.position, key, false);
    EACH_OF_FRAGMENT(i) mask.throughSoftmax(i, scale, logSum[Fragment::half(i)], mean[Fragment::half(i)], weights.at[i], grads.at[i]);
    multiply<false>(dq, Left<type>(grads), tiles[0], end - key);
  }
  dq.store(s.byQuery(s.of.DQ, s.head).from(s.position, s.dim));
}

// Here a tile of scores has a row for each key.
template <DType type>
void keyGrads(const Share& s, Tile<type>* tiles) {
  int first = s.head * s.group();
  OwnRows<type> keys{s.byKey(s.of.K, first).from(s.position, 0)}, values{s.byKey(s.of.V, first).from(s.position, 0)};
  Fragment dk = {}, dv = {};
  float scale = s.of.Scale;
  for (int head = first; head < first + s.group(); head++) {
    Window queries = s.byQuery(s.of.Q, head), dy = s.byQuery(s.of.DY, head);
    for (int query = s.of.Causal ? s.position : 0; query < queries.rows; query += side) {
      Fragment weights = keys.dots(queries.from(query, 0), tiles[0], s.dim), grads = values.dots(dy.from(query, 0), tiles[1], s.dim);
      Mask mask(s, head, query, s.position, true);
      const float *logSums = s.of.LogSums.as<float>() + s.firstQuery(head) + query, *means = s.of.Means.as<float>() + s.firstQuery(head) + query;
      int last = min(queries.rows - query, side) - 1;
      EACH_OF_FRAGMENT(i) {
        int col = min(Fragment::col(i), last);
        mask.throughSoftmax(i, scale, logSums[col], means[col], weights.at[i], grads.at[i]);
      }
      multiply<false>(dk, Left<type>(grads), tiles[0], last + 1);
      multiply<false>(dv, Left<type>(weights), tiles[1], last + 1);
    }
  }
  dk.store(s.byKey(s.of.DK, first).from(s.position, s.dim));
  dv.store(s.byKey(s.of.DV, first).from(s.position, s.dim));
}

// Each type has kernels of its own, so that those in 16 bits spend no registers or shared memory on float32's needs.
#define WITH_TILES(body, type, ofKeys)          \
  KERNEL(body##type, AttentionLaunch) {         \
    __shared__ Tile<type> tiles[2];             \
    body(Share::ofBlock(k, ofKeys), tiles);     \
  }
#define IN_TYPE(type) WITH_TILES(attend, type, false) WITH_TILES(queryGrads, type, false) WITH_TILES(keyGrads, type, true)

IN_TYPE(Float32)
IN_TYPE(BFloat16)
IN_TYPE(Float16)
