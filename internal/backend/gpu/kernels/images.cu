// In pooling, a thread makes one value of a result, and goes over windows in the CPU's order.

struct Spot {
  i64 sample, channel, y, x;
};

// Where a batch of images has its values.
struct Images {
  i64 channels, height, width;
  bool channelsLast;

  i64 index(Spot p) const {
    if (channelsLast) return ((p.sample * height + p.y) * width + p.x) * channels + p.channel;
    return ((p.sample * channels + p.channel) * height + p.y) * width + p.x;
  }

  Spot spot(i64 i) const {
    i64 pixels = height * width, pixel = (channelsLast ? i / channels : i) % pixels;
    return {i / (channels * pixels), (channelsLast ? i : i / pixels) % channels, pixel / width, pixel % width};
  }
};

struct Pooling {
  PoolShape s;
  Images in = {s.Channels, s.Height, s.Width, s.ChannelsLast};
  Images out = {s.Channels, windows(s.Height), windows(s.Width), s.ChannelsLast};
  Images places = {out.channels, out.height, out.width, true};
  float area = s.Size * s.Size;

  i64 windows(i64 inputs) const { return (inputs + 2 * s.Padding - s.Size) / s.Stride + 1; }

  // Along one axis: the inputs, of n, that an output's window covers; and the outputs, of n, whose windows cover an input.
  Steps under(i64 at, i64 n) const { return {max(at * s.Stride - s.Padding, 0ll), min(at * s.Stride - s.Padding + s.Size, n), 1}; }
  Steps over(i64 at, i64 n) const { return {max(at + s.Padding - s.Size + s.Stride, 0ll) / s.Stride, min((at + s.Padding) / s.Stride + 1, n), 1}; }

  template <class Visit>
  void eachUnder(Spot output, Visit visit) const {
    for (i64 y : under(output.y, in.height)) {
      for (i64 x : under(output.x, in.width)) visit(Spot{output.sample, output.channel, y, x});
    }
  }

  template <class Visit>
  void eachOver(Spot input, Visit visit) const {
    for (i64 y : over(input.y, out.height)) {
      for (i64 x : over(input.x, out.width)) visit(Spot{input.sample, input.channel, y, x});
    }
  }

  int pixel(Spot input) const { return input.y * in.width + input.x; }
};

KERNEL(maxPool, MaxPool) {
  Pooling p = {k.Shape};
  for (i64 i : each(k.Y.len)) {
    Spot output = p.out.spot(i);
    float best = 0;
    int place = -1;
    p.eachUnder(output, [&](Spot input) {
      float v = k.X[p.in.index(input)];
      if (place < 0 || v > best || (v != v && best == best)) best = v, place = p.pixel(input);
    });
    k.Y.set(i, best);
    k.Places.as<int>()[p.places.index(output)] = place;
  }
}

KERNEL(maxPoolGrad, MaxPoolGrad) {
  Pooling p = {k.Shape};
  for (i64 i : each(k.DX.len)) {
    Spot input = p.in.spot(i);
    float sum = 0;
    p.eachOver(input, [&](Spot output) {
      if (k.Places.as<int>()[p.places.index(output)] == p.pixel(input)) sum += k.DY[p.out.index(output)];
    });
    k.DX.set(i, sum);
  }
}

KERNEL(avgPool, AvgPool) {
  Pooling p = {k.Shape};
  for (i64 i : each(k.Y.len)) {
    float sum = 0;
    p.eachUnder(p.out.spot(i), [&](Spot input) { sum += k.X[p.in.index(input)]; });
    k.Y.set(i, sum / p.area);
  }
}

KERNEL(avgPoolGrad, AvgPoolGrad) {
  Pooling p = {k.Shape};
  for (i64 i : each(k.DX.len)) {
    float sum = 0;
    p.eachOver(p.in.spot(i), [&](Spot output) { sum += k.DY[p.out.index(output)] / p.area; });
    k.DX.set(i, sum);
  }
}

// A block transposes one square of a sample by way of shared memory, so that it both reads and writes along rows.
KERNEL(moveChannels, MoveChannels) {
  __shared__ float square[warp][warp + 1];  // The spare column puts a column's values in different banks.
  i64 rows = k.Last ? k.Channels : k.Pixels, cols = k.Last ? k.Pixels : k.Channels;
  i64 down = (rows + warp - 1) / warp, across = (cols + warp - 1) / warp;
  i64 start = blockIdx.x / (down * across) * rows * cols, top = blockIdx.x / across % down * warp, left = blockIdx.x % across * warp;
  for (i64 i : eachInBlock(warp * warp)) {
    i64 y = i / warp, x = i % warp;
    if (top + y < rows && left + x < cols) square[y][x] = k.Src[start + (top + y) * cols + left + x];
  }
  __syncthreads();
  for (i64 i : eachInBlock(warp * warp)) {
    i64 x = i / warp, y = i % warp;
    if (top + y < rows && left + x < cols) k.Dst.set(start + (left + x) * rows + top + y, square[y][x]);
  }
}
