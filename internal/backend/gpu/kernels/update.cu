// These round where the CPU's loops do, so a chunk gets the same bits wherever it is updated.

// Tells the compiler what the type is, so that all of a thread's loads can be under way at once.
inline Buffer floats(Buffer b) { return {b.data, b.len, Float32}; }

inline float clamp(float g, float limit) { return g > limit ? limit : g < -limit ? -limit : g; }

template <class Rule>
float gradient(const Rule& k, float grad, float weight) { return clamp(grad * k.Scale, k.Limit) + k.L2 * weight; }

// Each form is a kernel of its own, so that plain Adam spends no register or branch on the peak.
template <bool AMSGrad>
void adamStep(const Adam& k) {
  Buffer master = floats(k.Master), mean = floats(k.Mean), variance = floats(k.Variance), peak = floats(k.Peak);
  for (i64 i : each(master.len, 4)) {
    Quad w = master.quad(i), grad = floats(k.Grad).quad(i), m = mean.quad(i), v = variance.quad(i);
    Quad p = AMSGrad ? peak.quad(i) : Quad{};
#pragma unroll
    for (int j = 0; j < 4; j++) {
      float g = gradient(k, grad[j], w[j]);
      m[j] += (g - m[j]) * k.Beta1Complement;
      v[j] = v[j] * k.Beta2 + k.Beta2Complement * g * g;
      if (AMSGrad && v[j] > p[j]) p[j] = v[j];
      w[j] = w[j] * k.Shrink - k.StepSize * (m[j] / (sqrtf(AMSGrad ? p[j] : v[j]) * k.InvSqrtCorrection2 + k.Eps));
    }
    master.setQuad(i, w);
    mean.setQuad(i, m);
    variance.setQuad(i, v);
    if (AMSGrad) peak.setQuad(i, p);
    if (k.Weights) k.Weights.setQuad(i, w);
  }
}

KERNEL(adam, Adam) { adamStep<false>(k); }
KERNEL(amsgrad, Adam) { adamStep<true>(k); }

// A block of 8-bit moments, as package cpu lays it out. Each of 16 lanes has four of its codes.
template <class Code>
struct Moments {
  float scale;
  Four<Code> codes[16];
};

// Gives all of a block's lanes its new scale. The whole warp must call it.
inline float blockScale(Quad sizes, float largestCode) {
  Greater greater;
  return overLanes(greater(greater(sizes[0], sizes[1]), greater(sizes[2], sizes[3])), greater, 16) / largestCode;
}

inline float inverseOf(float scale) { return 1 / Greater()(scale, 0x1p-126f); }

KERNEL(adam8, Adam8) {
  Buffer master = floats(k.Master);
  for (i64 i : each((master.len + 127) / 128 * 128, 4)) {
    i64 block = i / 64, lane = i / 4 % 16;
    auto mean = k.Mean.as<Moments<signed char>>() + block;
    auto variance = k.Variance.as<Moments<u8>>() + block;
    Quad w = master.quad(i), grad = floats(k.Grad).quad(i), m{}, sizes{}, roots{};
    for (int j = 0; j < 4 && i + j < master.len; j++) {
      float g = clamp(grad[j], k.Limit), meanCode = mean->codes[lane].at[j], rootCode = variance->codes[lane].at[j];
      m[j] = meanCode * fabsf(meanCode) * (mean->scale * k.Beta1) + g * k.MeanGain;
      float root = sqrtf(rootCode * rootCode * (variance->scale * variance->scale * k.Beta2) + (g * k.RootGain) * (g * k.RootGain));
      w[j] = w[j] * k.Shrink - k.StepSize * (m[j] / (root + k.Eps));
      sizes[j] = fabsf(m[j]), roots[j] = root > 0x1p63f ? 0x1p63f : root;
    }
    __syncwarp();  // All lanes have read the old scales.
    float meanScale = blockScale(sizes, 127 * 127), rootScale = blockScale(roots, 255);
    if (block * 64 >= master.len) continue;
    if (lane == 0) mean->scale = meanScale, variance->scale = rootScale;
    for (int j = 0; j < 4; j++) {
      mean->codes[lane][j] = int(rintf(copysignf(sqrtf(sizes[j] * inverseOf(meanScale)) + k.Dither, m[j])));
      variance->codes[lane][j] = max(int(rintf(roots[j] * inverseOf(rootScale) + k.Dither)), int(roots[j] > 0));
    }
    master.setQuad(i, w);
    if (k.Weights) k.Weights.setQuad(i, w);
  }
}

KERNEL(sgd, SGD) {
  Buffer master = floats(k.Master), velocity = floats(k.Velocity);
  for (i64 i : each(master.len, 4)) {
    Quad w = master.quad(i), grad = floats(k.Grad).quad(i), b = velocity.quad(i);
#pragma unroll
    for (int j = 0; j < 4; j++) {
      float g = gradient(k, grad[j], w[j]);
      if (velocity) {
        b[j] = b[j] * k.Momentum + k.DampeningComplement * g;
        g = k.Nesterov ? g + k.Momentum * b[j] : b[j];
      }
      w[j] -= k.LR * g;
    }
    master.setQuad(i, w);
    velocity.setQuad(i, b);
    if (k.Weights) k.Weights.setQuad(i, w);
  }
}
