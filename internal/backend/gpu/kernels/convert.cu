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
