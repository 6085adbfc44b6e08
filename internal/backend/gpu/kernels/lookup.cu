// Rows that go to one place are summed by one thread for each column, in their order. Sorting has made them neighbours.

// How many of some sorted values are less than v.
inline i64 countBelow(const int* sorted, i64 n, i64 v) {
  i64 lo = 0;
  while (lo < n) {
    i64 middle = (lo + n) / 2;
    if (sorted[middle] < v) {
      lo = middle + 1;
    } else {
      n = middle;
    }
  }
  return lo;
}

KERNEL(moveRows, MoveRows) {
  for (i64 i : each(k.To.len * k.Width)) {
    i64 move = i / k.Width, column = i % k.Width, to = k.To[move], at = to * k.Width + column;
    if (move > 0 && k.To[move - 1] == to) continue;
    float v = k.Src && k.Add ? k.Dst[at] : 0;
    for (; k.Src && move < k.To.len && k.To[move] == to; move++) {
      float next = k.Src[k.From[move] * k.Width + column];
      v = k.Add ? v + next : next;
    }
    k.Dst.set(at, v);
  }
}

KERNEL(gatherRows, GatherRows) {
  for (i64 i : each(k.Rows.len * k.Width)) {
    i64 pair = i / k.Width, column = i % k.Width;
    k.Dst.set(k.Places.as<int>()[pair] * k.Width + column, k.Tile[k.Rows.as<int>()[pair] * k.Width + column]);
  }
}

KERNEL(scatterRows, ScatterRows) {
  const int *rows = k.Rows.as<int>(), *places = k.Places.as<int>();
  for (i64 i : each(k.Tile.len)) {
    // With the end known, a long run's loads need not wait for each other.
    i64 row = i / k.Width, column = i % k.Width, end = countBelow(rows, k.Rows.len, row + 1);
    float sum = 0;
#pragma unroll 8
    for (i64 pair = countBelow(rows, end, row); pair < end; pair++) sum += k.Src[places[pair] * k.Width + column];
    k.Tile.set(i, sum);
  }
}
