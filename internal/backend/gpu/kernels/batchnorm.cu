KERNEL(batchMoments, BatchStatsArgs) {
  Piece piece(k.Cut);
  if (!piece) return;
  Moments moments = {k.X[piece.channel * k.Shape.Spatial]};
  piece.each([&](i64 i) { moments.add(k.X[i]); });
  piece.report(k.Partial, moments.sums.first, moments.sums.second);
}

KERNEL(batchStats, BatchStatsArgs) {
  Member m(k.Partial.Adders);
  Moments moments = {k.X[m.team * k.Shape.Spatial], addPieces<double>(k.Partial, m)};
  if (!m.leads) return;
  double perValue = 1.0 / (k.Shape.Rows * k.Shape.Spatial), mean = moments.mean(perValue);
  float* stats = k.Stats.as<float>() + m.team;
  stats[0] = mean;
  stats[k.Shape.Channels] = mean - float(mean);
  stats[2 * k.Shape.Channels] = moments.variance(perValue);
}

// One channel of a ChannelNorm.
struct ChannelStats {
  float mean, invStd;

  ChannelStats(const ChannelNorm& n, i64 c) : mean(valueOr(n.Mean, c, 0)), invStd(invStdOf(n.Variance[c], n.Eps)) {}
};

KERNEL(batchNorm, BatchNormArgs) {
  Piece piece(k.Cut);
  if (!piece) return;
  ChannelStats stats(k.Norm, piece.channel);
  float scale = stats.invStd * valueOr(k.Weight, piece.channel, 1), bias = valueOr(k.Bias, piece.channel, 0);
  piece.each([&](i64 i) { k.Y.set(i, fmaf(k.X[i] - stats.mean, scale, bias)); });
}

KERNEL(batchNormSums, BatchNormSumsArgs) {
  Piece piece(k.Cut);
  if (!piece) return;
  ChannelStats stats(k.Norm, piece.channel);
  Pair<double> sums = {};
  piece.each([&](i64 i) {
    float dy = k.DY[i];
    sums += Pair<float>{dy * (k.X[i] - stats.mean), dy};
  });
  piece.report<float>(k.Partial, sums.first * stats.invStd, sums.second);
}

KERNEL(batchNormInputGrad, BatchNormInputGradArgs) {
  Piece piece(k.Cut);
  if (!piece) return;
  ChannelStats stats(k.Norm, piece.channel);
  float scale = stats.invStd * valueOr(k.Weight, piece.channel, 1), perValue = 1 / float(k.Count);
  float slope = k.Sums[piece.channel] * perValue * stats.invStd * scale;
  float offset = k.Sums[k.Cut.Channels + piece.channel] * perValue * scale;
  piece.each([&](i64 i) { k.DX.set(i, k.DY[i] * scale - offset - (k.X[i] - stats.mean) * slope); });
}

// It has one block, since one channel that is not finite stops them all.
KERNEL(track, Track) {
  enum { RunningMean, RunningVariance, BatchCount };
  int unfit = k.Count == 0;
  for (i64 i : eachInBlock(k.Stats.len)) unfit |= k.Stats[i] * 0 != 0;
  unfit = overBlock(unfit, Plus());

  bool variance = k.Statistic == RunningVariance;
  double momentum = k.Momentum, share = variance ? momentum * (double(k.Count) / double(k.Count - 1)) : momentum;
  i64 targets = variance ? k.Stats.len / 3 * 2 : 0;
  for (i64 c : eachInBlock(k.Dst.len)) {
    float v = k.Src[c];
    if (!unfit) v = k.Statistic == BatchCount ? v + 1 : (1 - momentum) * v + share * k.Stats[targets + c];
    k.Dst.set(c, v);
  }
}
