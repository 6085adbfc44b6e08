// What BatchNorm and GroupNorm share.

// Two sums that are taken together.
template <class T>
struct alignas(8) Pair {
  T first, second;

  template <class Other>
  void operator+=(Pair<Other> o) { first += o.first, second += o.second; }
};

// Gives each thread the total over its team, of a block's size or at most a warp's. Every thread must call it.
template <class T>
Pair<T> overTeam(Pair<T> p, int size) {
  if (size > warp) return {overBlock(p.first, Plus()), overBlock(p.second, Plus())};
  return {overLanes(p.first, Plus(), size), overLanes(p.second, Plus(), size)};
}

// This thread's place among Teams. One past the last team is idle: it poses as a member of that, and must write nothing.
struct Member {
  i64 team;
  u32 rank;
  bool idle, leads;

  explicit Member(const Teams& t) {
    team = i64(blockIdx.x) * (blockDim.x / t.Size) + threadIdx.x / t.Size;
    rank = threadIdx.x % t.Size, idle = team >= t.Count, leads = rank == 0 && !idle;
    if (idle) team = t.Count - 1;
  }
};

// Calls use(i, load(i)) for each step, with several loads under way before the first is used.
template <int ahead, class Index, class Load, class Use>
void walk(Index from, Index limit, Index step, Load load, Use use) {
#pragma unroll 1
  for (Index i = from; i < limit; i += ahead * step) {
    decltype(load(i)) loaded[ahead] = {};
#pragma unroll
    for (int j = 0; j < ahead; j++) {
      if (i + j * step < limit) loaded[j] = load(i + j * step);
    }
#pragma unroll
    for (int j = 0; j < ahead; j++) {
      if (i + j * step < limit) use(i + j * step, loaded[j]);
    }
  }
}

// This thread's piece of a ChannelCut. Neighbouring threads have neighbouring values of a row.
struct Piece {
  const ChannelCut& cut;
  i64 place, channel, row;

  explicit Piece(const ChannelCut& c) : cut(c) {
    i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x, run = thread / c.PlaceStep;
    place = thread % c.PlaceStep, channel = run % c.Channels, row = run / c.Channels;
  }

  explicit operator bool() const { return row < cut.RowStep; }

  // Calls use(i, load(i, row)) for the index of each of its values.
  template <int ahead, class Load, class Use>
  void each(Load load, Use use) const {
    for (i64 at = place; at < cut.Spatial; at += cut.PlaceStep) {
      auto index = [&](i64 r) { return (r * cut.Channels + channel) * cut.Spatial + at; };
      walk<ahead>(row, cut.Rows, cut.RowStep, [&](i64 r) { return load(index(r), r); }, [&](i64 r, auto v) { use(index(r), v); });
    }
  }

  template <class Use>
  void each(Use use) const {
    each<1>([](i64, i64) { return 0; }, [&](i64 i, int) { use(i); });
  }

  template <class T>
  void report(const PartialSums& to, T first, T second) const {
    to.Values.as<Pair<T>>()[channel * to.Pieces + row * cut.PlaceStep + place] = {first, second};
  }
};

// The totals of the channel that a team of adders has.
template <class T>
Pair<double> addPieces(const PartialSums& partial, const Member& m) {
  const Pair<T>* pieces = partial.Values.as<Pair<T>>() + m.team * partial.Pieces;
  Pair<double> sums = {};
  walk<4, i64>(m.rank, partial.Pieces, partial.Adders.Size, [&](i64 i) { return pieces[i]; }, [&](i64, Pair<T> p) { sums += p; });
  return overTeam(sums, partial.Adders.Size);
}

KERNEL(addChannelPieces, ChannelTotals) {
  Member m(k.Partial.Adders);
  Pair<double> total = addPieces<float>(k.Partial, m);
  if (!m.leads) return;
  if (k.DWeight) k.DWeight.set(m.team, total.first);
  if (k.DBias) k.DBias.set(m.team, total.second);
  if (k.Both) k.Both.set(m.team, total.first), k.Both.set(k.Partial.Adders.Count + m.team, total.second);
}

// The sums of some values' distances from a center, and of their squares. The center is the first value, which makes them
// exact for a constant. However far out that lies, double leaves enough of the variance after the cancellation.
struct Moments {
  double center;
  Pair<double> sums = {};

  void add(float v) {
    double distance = v - center;
    sums = {sums.first + distance, fma(distance, distance, sums.second)};
  }

  double mean(double perValue) const { return center + sums.first * perValue; }

  float variance(double perValue) const {
    double shift = sums.first * perValue, spread = sums.second * perValue - shift * shift;
    return spread < 0 ? 0 : spread;
  }
};

inline float invStdOf(float variance, float eps) { return 1 / sqrtf(variance + eps); }

inline float valueOr(const Buffer& b, i64 i, float absent) { return b ? b[i] : absent; }
