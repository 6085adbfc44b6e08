// The places of a digest's values.
enum : i64 { digestShift, digestOthers, digestLabel, digestLen };

// The column of a sample's own class, which may lie outside the row.
template <class Args>
i64 ownColumn(const Args& k, i64 sample) { return static_cast<const int*>(k.Labels.data)[sample] - k.First; }

KERNEL(digest, Digest) {
  Buffer logits = ownRow(k.Logits), result = ownRow(k.Digests);
  float shift = -0x1.fffffep127f;  // Never -Inf or NaN, so that a logit of -Inf counts for nothing in any company.
  visitRow(logits, [&](i64, float v) { shift = v > shift ? v : shift; });
  shift = overBlock(shift, Greater());

  i64 label = ownColumn(k, blockIdx.x);
  double others = 0;
  visitRow(logits, [&](i64 column, float v) { others += column == label ? 0 : flushedExp(v - shift); });
  others = overBlock(others, Plus());

  if (threadIdx.x > 0) return;
  result.set(digestShift, shift);
  result.set(digestOthers, others);
  result.set(digestLabel, 0 <= label && label < logits.len ? logits[label] : -infinity());
}

KERNEL(digestGrad, DigestGrad) {
  mapRows(k.DLogits, k.Logits, k.Labels.len, [&](i64 sample, i64 column, float logit) {
    i64 at = sample * digestLen;
    if (column == ownColumn(k, sample)) return k.DDigests[at + digestLabel];
    return flushedExp(logit - k.Digests[at + digestShift]) * k.DDigests[at + digestOthers];
  });
}

// The digest of all of a sample's logits.
struct Softmax {
  List<Buffer> digests;
  i64 at;
  double shift = -infinity(), others = 0, label = -infinity();

  Softmax(List<Buffer> digests, i64 sample) : digests(digests), at(sample * digestLen) {
    for (const Buffer& d : digests) {
      shift = Greater()(shift, double(d[at + digestShift]));
      label = Greater()(label, double(d[at + digestLabel]));
    }
    for (const Buffer& d : digests) others += d[at + digestOthers] * weight(d);
  }

  double weight(const Buffer& d) const { return exp(d[at + digestShift] - shift); }

  // Passes the gradients of others and label on to the digests that were merged.
  void spread(List<Buffer> grads, double dothers, float dlabel) const {
    for (i64 i = 0; i < grads.len; i++) {
      if (!grads[i]) continue;
      grads[i].set(at + digestOthers, dothers * weight(digests[i]));
      grads[i].set(at + digestShift, 0);
      grads[i].set(at + digestLabel, dlabel);
    }
  }
};

KERNEL(crossEntropy, CrossEntropy) {
  for (i64 i : each(k.Loss.len)) {
    Softmax s(k.Digests, i);
    k.Loss.set(i, s.shift - s.label + log1p(s.others + expm1(s.label - s.shift)));
  }
}

KERNEL(crossEntropyGrad, CrossEntropyGrad) {
  for (i64 i : each(k.DLoss.len)) {
    Softmax s(k.Digests, i);
    double share = k.DLoss[i] / (s.others + exp(s.label - s.shift));
    s.spread(k.DDigests, share, -share * s.others);
  }
}

KERNEL(mergeDigests, MergeDigests) {
  for (i64 i : each(k.Merged.len / digestLen)) {
    Softmax s(k.Digests, i);
    k.Merged.set(s.at + digestShift, s.shift);
    k.Merged.set(s.at + digestOthers, s.others);
    k.Merged.set(s.at + digestLabel, s.label);
  }
}

KERNEL(mergeDigestsGrad, MergeDigestsGrad) {
  for (i64 i : each(k.DMerged.len / digestLen)) {
    Softmax s(k.Digests, i);
    s.spread(k.DDigests, k.DMerged[s.at + digestOthers], k.DMerged[s.at + digestLabel]);
  }
}

// The logit of a sample's own class, whose derivative goes to Slopes. The CPU's Margin.own explains the cases.
inline float ownLogit(const AngledLogits& k, i64 sample, double cosine) {
  double value, derivative;
  if (cosine <= -k.CosAngle) {
    value = cosine - k.Angle * k.SinAngle, derivative = 1;
  } else if (cosine >= 1) {
    value = cosine * k.CosAngle, derivative = k.CosAngle;
  } else {
    double sine = sqrt(1 - cosine * cosine);
    value = cosine * k.CosAngle - sine * k.SinAngle, derivative = k.CosAngle + k.SinAngle * cosine / sine;
  }
  k.Slopes.set(sample, k.Scale * float(derivative));
  return k.Scale * (float(value) - k.Cosine);
}

KERNEL(marginLogits, AngledLogits) {
  mapRows(k.Logits, k.Cosines, k.Labels.len, [&](i64 sample, i64 column, float cosine) {
    return column == ownColumn(k, sample) ? ownLogit(k, sample, cosine) : cosine * k.Scale;
  });
}

KERNEL(marginLogitsGrad, MarginLogitsGrad) {
  mapRows(k.DCosines, k.DLogits, k.Labels.len, [&](i64 sample, i64 column, float grad) {
    return grad * (column == ownColumn(k, sample) ? k.Slopes[sample] : k.Scale);
  });
}
