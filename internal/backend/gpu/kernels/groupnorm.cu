// A team goes over its group twice: from memory for the sums, and then from the cache for the result.

// Ways to move up to four values. What load returns is widened later, so that nothing waits for it at once. A thread
// has registers for so many loads ahead.
struct AnyValues {
  static constexpr int ahead = 1;
  static float one(const Buffer& b, i64 i) { return b[i]; }
  static int count(u32 left) { return min(left, 4u); }
  static Quad load(const Buffer& b, i64 i, int n) { return Buffer{b.data, i + n, b.type}.quad(i); }
  static Quad widen(Quad v) { return v; }
  static float widen(float v) { return v; }
  static void store(const Buffer& b, i64 i, int n, Quad v) { Buffer{b.data, i + n, b.type}.setQuad(i, v); }
};

struct WholeFloats : AnyValues {
  static constexpr int ahead = 4;
  static float one(const Buffer& b, i64 i) { return b.as<float>()[i]; }
  static int count(u32) { return 4; }
  static Quad load(const Buffer& b, i64 i, int) { return *reinterpret_cast<Quad*>(b.as<float>() + i); }
  static void store(const Buffer& b, i64 i, int, Quad v) { *reinterpret_cast<Quad*>(b.as<float>() + i) = v; }
};

struct WholeBFloats {
  static constexpr int ahead = 8;
  static u16 one(const Buffer& b, i64 i) { return b.as<u16>()[i]; }
  static int count(u32) { return 4; }
  static u64 load(const Buffer& b, i64 i, int) { return *reinterpret_cast<u64*>(b.as<u16>() + i); }
  static Quad widen(u64 v) { return {{fromBFloat16(v), fromBFloat16(v >> 16), fromBFloat16(v >> 32), fromBFloat16(v >> 48)}}; }
  static float widen(u16 v) { return fromBFloat16(v); }
  static void store(const Buffer& b, i64 i, int, Quad v) {
    *reinterpret_cast<Four<u16>*>(b.as<u16>() + i) = {{toBFloat16(v[0]), toBFloat16(v[1]), toBFloat16(v[2]), toBFloat16(v[3])}};
  }
};

template <class Body>
void withValues(i64 uniform, Body body) {
  uniform == Float32 ? body(WholeFloats()) : uniform == BFloat16 ? body(WholeBFloats()) : body(AnyValues());
}

template <class T>
struct Operands {
  T x, dy;
};

// The group that this thread's team has. Its methods take the number of a value, a multiple of 4, for the four from there.
template <class Values>
struct Group : Member {
  const GroupLayout& l;
  i64 sample, channel, start;  // The last two are its first.

  Group(const GroupLayout& layout, Values) : Member(layout.Grid), l(layout) {
    sample = team / l.Groups, channel = team % l.Groups * l.Width;
    start = sample * l.Channels * l.Spatial + (l.Across ? channel : channel * l.Spatial);
  }

  i64 index(u32 i) const { return start + (l.Stride == l.Run ? i : u64(i / l.Run) * l.Stride + i % l.Run); }
  int count(u32 i) const { return Values::count(l.Across ? l.Width - i % l.Run : l.Extent - i); }

  auto load(const Buffer& b, u32 i) const { return Values::load(b, index(i), count(i)); }
  auto load(const Buffer& x, const Buffer& dy, u32 i) const { return Operands<decltype(load(x, i))>{load(x, i), load(dy, i)}; }
  void write(const Buffer& b, u32 i, Quad v) const { Values::store(b, index(i), count(i), v); }

  // Each value's weight or bias. Channels that are runs have two values or more, so four are of two channels at most.
  Quad parameter(const Buffer& b, u32 i, float absent) const {
    if (!b) return {{absent, absent, absent, absent}};
    if (l.Across) return b.quad(channel + i % l.Run);
    i64 c = channel + i / l.Run;
    u32 left = l.Run - i % l.Run;
    float own = b[c], next = left < 4 && c + 1 < b.len ? b[c + 1] : own;
    return {{own, left > 1 ? own : next, left > 2 ? own : next, left > 3 ? own : next}};
  }

  // This thread's share of the group.
  u32 from() const { return 4 * rank; }
  u32 limit() const { return idle ? 0 : l.Extent; }
  u32 step() const { return 4 * l.Grid.Size; }
};

KERNEL(groupNorm, GroupNormArgs) {
  withValues(k.Layout.Uniform, [&](auto values) {
    Group g(k.Layout, values);
    Moments moments = {k.Uncentered ? 0 : values.widen(values.one(k.X, g.start))};
    walk<decltype(values)::ahead>(g.from(), g.limit(), g.step(), [&](u32 i) { return g.load(k.X, i); }, [&](u32 i, auto loaded) {
      Quad x = values.widen(loaded);
#pragma unroll
      for (int j = 0; j < 4; j++) {
        if (j < g.count(i)) moments.add(x[j]);
      }
    });
    moments.sums = overTeam(moments.sums, k.Layout.Grid.Size);
    if (k.Uncentered) moments.sums.first = 0;
    float mean = moments.mean(k.Layout.PerValue), invStd = invStdOf(moments.variance(k.Layout.PerValue), k.Eps);
    if (g.leads) k.Stats.as<float>()[2 * g.team] = mean, k.Stats.as<float>()[2 * g.team + 1] = invStd;

#pragma unroll 1
    for (u32 i = g.from(); i < g.limit(); i += g.step()) {
      auto loaded = g.load(k.X, i);
      Quad weight = g.parameter(k.Weight, i, 1), bias = g.parameter(k.Bias, i, 0), v = values.widen(loaded);
#pragma unroll
      for (int j = 0; j < 4; j++) v[j] = fmaf(v[j] - mean, invStd * weight[j], bias[j]);
      g.write(k.Y, i, v);
    }
  });
}

// The next two return this thread's part of its group's sums of dy*n*weight and of dy*weight, where n is the normalised x.

template <class Values>
Pair<float> sumByValue(const GroupNormGradArgs& k, const Group<Values>& g, float mean, float invStd) {
  Pair<float> sums = {};
  walk<(Values::ahead + 3) / 4>(g.from(), g.limit(), g.step(), [&](u32 i) { return g.load(k.X, k.DY, i); }, [&](u32 i, auto loaded) {
    Quad weight = g.parameter(k.Weight, i, 1), x = Values::widen(loaded.x), dy = Values::widen(loaded.dy);
#pragma unroll
    for (int j = 0; j < 4; j++) {
      if (j < g.count(i)) sums += Pair<float>{dy[j] * weight[j] * (x[j] - mean), dy[j] * weight[j]};
    }
  });
  return {sums.first * invStd, sums.second};
}

// This one reports each channel's sums too. It loads the group's own fours, and leaves out what is another channel's.
template <class Values>
Pair<float> sumByChannel(const GroupNormGradArgs& k, const Group<Values>& g, float mean, float invStd) {
  Pair<float> sums = {};
  u32 threads = k.ChannelThreads, rank = g.rank % threads, width = g.l.Width, run = g.l.Run;
  for (u32 first = 0; first < width; first += g.l.Grid.Size / threads) {
    u32 c = first + g.rank / threads, lo = c * run;
    bool real = c < width && !g.idle;
    Pair<float> own = {};
    auto load = [&](u32 i) { return g.load(k.X, k.DY, i); };
    walk<(Values::ahead + 1) / 2>(lo / 4 * 4 + 4 * rank, real ? lo + run : 0, 4 * threads, load, [&](u32 i, auto loaded) {
      Quad x = Values::widen(loaded.x), dy = Values::widen(loaded.dy);
#pragma unroll
      for (int j = 0; j < 4; j++) {
        if (i + j - lo < run) own = {fmaf(dy[j], x[j] - mean, own.first), own.second + dy[j]};
      }
    });
    own = overTeam(own, threads);
    if (real && rank == 0) {
      own.first *= invStd;
      k.Partial.Values.as<Pair<float>>()[(g.channel + c) * k.Partial.Pieces + g.sample] = own;
      float weight = valueOr(k.Weight, g.channel + c, 1);
      sums += Pair<float>{own.first * weight, own.second * weight};
    }
  }
  return sums;
}

KERNEL(groupNormGrad, GroupNormGradArgs) {
  withValues(k.Layout.Uniform, [&](auto values) {
    Group g(k.Layout, values);
    float mean = k.Stats.as<float>()[2 * g.team], invStd = k.Stats.as<float>()[2 * g.team + 1];
    Pair<float> sums = k.ChannelThreads > 0 ? sumByChannel(k, g, mean, invStd) : sumByValue(k, g, mean, invStd);
    if (!k.DX) return;
    sums = overTeam(sums, k.Layout.Grid.Size);
    float size = k.Layout.Width * k.Layout.Spatial, slope = invStd * (sums.first / size), offset = k.Uncentered ? 0 : sums.second / size;

#pragma unroll 1
    for (u32 i = g.from(); i < g.limit(); i += g.step()) {
      auto loaded = g.load(k.X, k.DY, i);
      Quad weight = g.parameter(k.Weight, i, 1), x = values.widen(loaded.x), v = values.widen(loaded.dy);
      // The first product is rounded as it was for the sums, so in a group of one value they cancel exactly.
#pragma unroll
      for (int j = 0; j < 4; j++) v[j] = fmaf(mean - x[j], slope, v[j] * weight[j] - offset) * invStd;
      g.write(k.DX, i, v);
    }
  });
}

KERNEL(groupNormSums, GroupNormSumsArgs) {
  Piece piece(k.Cut);
  if (!piece) return;
  const float* ofGroup = k.Stats.as<float>() + 2 * (piece.channel / (k.Shape.Channels / k.Shape.Groups));
  Pair<double> sums = {};
  withValues(k.Uniform, [&](auto values) {
    struct Loaded {
      decltype(values.one(k.X, 0)) x, dy;
      float mean, invStd;
    };
    auto load = [&](i64 i, i64 row) {
      const float* stats = ofGroup + 2 * k.Shape.Groups * (k.RowsInSample == 1 ? row : row / k.RowsInSample);
      return Loaded{values.one(k.X, i), values.one(k.DY, i), stats[0], stats[1]};
    };
    piece.each<4>(load, [&](i64, Loaded v) {
      float dy = values.widen(v.dy);
      sums += Pair<float>{dy * (values.widen(v.x) - v.mean) * v.invStd, dy};
    });
  });
  piece.report<float>(k.Partial, sums.first, sums.second);
}
