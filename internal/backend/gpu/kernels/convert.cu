KERNEL(convert, Convert) {
  for (i64 i : each(k.Dst.len, 4)) k.Dst.setQuad(i, k.Src.quad(i));
}

KERNEL(fill, Fill) {
  for (i64 i : each(k.Dst.len, 4)) k.Dst.setQuad(i, {{k.Value, k.Value, k.Value, k.Value}});
}

KERNEL(follow, Follow) {
  for (i64 i : each(k.Master.len)) {
    if (k.Weights.narrow(k.Master[i]) != k.Weights.as<u16>()[i]) k.Master.set(i, k.Weights[i]);
  }
}

KERNEL(strided, Strided) {
  i64 len = k.Inner;
  for (i64 a = 0; a < k.Axes.len; a++) len *= k.Axes[a].Len;
  for (i64 i : each(len)) {
    i64 to = i % k.Inner, from = to, rest = i / k.Inner;
    for (i64 a = k.Axes.len - 1; a >= 0; rest /= k.Axes[a--].Len) {
      to += rest % k.Axes[a].Len * k.Axes[a].DstStep;
      from += rest % k.Axes[a].Len * k.Axes[a].SrcStep;
    }
    k.Dst.set(to, k.Src[from]);
  }
}
