// Rows that go to one place are summed by one thread for each column, in their order. Sorting has made them neighbours.

// How many of some sorted values are less than v.
inline i64 countBelow(const i64* sorted, i64 n, i64 v) {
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
  i64 rows = k.Tile.len / k.Width;
  for (i64 i : each(k.Dst.len)) {
    i64 row = k.IDs.as<int>()[i / k.Width] - k.First;
    if (0 <= row && row < rows) k.Dst.set(i, k.Tile[row * k.Width + i % k.Width]);
  }
}

// A key is an id in its upper half, and where that stands among the ids in its lower. So no two are equal.
constexpr i64 keysPerID = 1ll << 32;

KERNEL(makeKeys, SortedScatter) {
  for (i64 i : each(k.IDs.len)) k.Keys.as<i64>()[i] = k.IDs.as<int>()[i] * keysPerID + i;
}

// A key's place in a merged run is the number of lesser keys in all that it is merged from.
KERNEL(mergeKeys, KeyMerge) {
  const i64* keys = k.Src.as<i64>();
  for (i64 i : each(k.Count)) {
    i64 first = i - i % k.Merged, end = min(first + k.Merged, k.Count), place = first;
    for (i64 run = first; run < end; run += k.Sorted) place += countBelow(keys + run, min(k.Sorted, end - run), keys[i]);
    k.Dst.as<i64>()[place] = keys[i];
  }
}

KERNEL(scatterRows, SortedScatter) {
  const i64* keys = k.Keys.as<i64>();
  i64 rows = k.Tile.len / k.Width;
  for (i64 i : each(k.Src.len)) {
    i64 first = i / k.Width, column = i % k.Width, id = keys[first] >> 32, row = id - k.First;
    if (row < 0 || row >= rows || (first > 0 && keys[first - 1] >> 32 == id)) continue;
    // With the end known, a long run's loads need not wait for each other.
    i64 end = countBelow(keys, k.IDs.len, id * keysPerID + k.IDs.len);
    float sum = 0;
#pragma unroll 8
    for (i64 at = first; at < end; at++) sum += k.Src[u32(keys[at]) * k.Width + column];
    k.Tile.set(row * k.Width + column, sum);
  }
}
