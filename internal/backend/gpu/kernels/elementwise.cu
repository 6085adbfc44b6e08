// In package compute's order.
enum MapFunc : u8 {
  MapAdd, MapSub, MapMul, MapScale, MapShift, MapSign, MapGate, MapAddReLU, MapClamp, MapClampGrad, MapMax, MapMin, MapMaxGrad,
  MapDiv, MapDivGrad, MapSqrt, MapSqrtGrad, MapAddScaled, MapLerp,
  MapExp, MapLog, MapSiLU, MapSiLUGrad, MapGELU, MapGELUGrad, MapGELUTanh, MapGELUTanhGrad, MapSwiGLU, MapSwiGLUGrad,
};

// A NaN stays one.
inline float confine(float v, float lo, float hi) {
  v = v < lo ? lo : v;
  return v > hi ? hi : v;
}

// Go's max, in which 0 beats -0.
inline float greatest(float a, float b) { return a == b ? __uint_as_float(__float_as_uint(a) & __float_as_uint(b)) : Greater()(a, b); }

// Each activation is x times a curve that has reached 0 or 1 by here. To stop keeps powers of x finite.
inline float saturated(float x) { return confine(x, -128, 128); }

constexpr float rootHalf = 0.70710678118654752, normalPeak = 0.39894228040143268;

// CUDA does not promise that erfcf stays within 2, and a little more would make the largest x overflow.
inline float normalCDF(float x) { return x < 0 && -x * x / 2 < leastExponent ? 0 : confine(erfcf(-x * rootHalf) / 2, 0, 1); }

inline float geluSlope(float x) {
  x = saturated(x);
  return normalCDF(x) + x * flushedExp(-x * x / 2) * normalPeak;
}

// The activation x * sigmoid(linear * x + cubic * x³), by the exponential that cannot overflow.
struct Swish {
  float linear, cubic;

  float decay(float x) const { return flushedExp(-fabsf(x) * (linear + cubic * x * x)); }

  float operator()(float x) const {
    float e = decay(saturated(x));
    return x * ((x < 0 ? e : 1) / (1 + e));
  }

  float slope(float x) const {
    x = saturated(x);
    float e = decay(x), upper = 1 / (1 + e);
    return (x < 0 ? e * upper : upper) + x * (e * upper * upper * (linear + 3 * cubic * x * x));
  }
};

inline float apply(const Map& k, float a, float b, float c) {
  const Swish silu = {1, 0}, geluTanh = {4 * normalPeak, float(4 * normalPeak * 0.044715)};
  switch (MapFunc(k.Func)) {
    case MapAdd: return a + b;
    case MapSub: return a - b;
    case MapMul: return a * b;
    case MapScale: return a * k.Alpha;
    case MapShift: return a + k.Alpha;
    case MapSign: return a != 0 && fabsf(a) < infinity() ? copysignf(1, a) : 0;
    case MapGate: return b <= 0 ? 0 : a;
    case MapAddReLU: return a + b <= 0 ? 0 : a + b;
    case MapClamp: return confine(a, k.Alpha, k.Beta);
    case MapClampGrad: return k.Alpha <= b && b <= k.Beta ? a : 0;
    case MapMax: return greatest(a, b);
    case MapMin: return -greatest(-a, -b);
    case MapMaxGrad: return b < c ? 0 : b == c ? a / 2 : a;
    case MapDiv: return a / b;
    case MapDivGrad: return -a * (b / c);
    case MapSqrt: return sqrtf(a);
    case MapSqrtGrad: return a / (2 * b);
    case MapAddScaled: return a + k.Alpha * b;
    case MapLerp: return a + k.Alpha * (b - a);
    case MapExp: return expf(a);
    case MapLog: return logf(a);
    case MapSiLU: return silu(a);
    case MapSiLUGrad: return a * silu.slope(b);
    case MapGELU: return a * normalCDF(a);
    case MapGELUGrad: return a * geluSlope(b);
    case MapGELUTanh: return geluTanh(a);
    case MapGELUTanhGrad: return a * geluTanh.slope(b);
    case MapSwiGLU: return silu(b) * a;
    case MapSwiGLUGrad: return a * silu.slope(c) * b;
  }
  return 0;
}

KERNEL(map, Map) {
  for (i64 i : each(k.Dst.len, 4)) {
    Quad a = k.A.quad(i), b = k.B ? k.B.quad(i) : Quad{}, c = k.C ? k.C.quad(i) : Quad{};
#pragma unroll
    for (int j = 0; j < 4; j++) a[j] = apply(k, a[j], b[j], c[j]);
    k.Dst.setQuad(i, a);
  }
}

KERNEL(dropout, Dropout) {
  u64 threshold = double(k.P) * 0x1p32;
  float scale = 1 / (1 - k.P);
  for (i64 i : each(k.Dst.len, 4)) {
    Quad v = k.Src.quad(i);
#pragma unroll
    for (int j = 0; j < 4; j++) v[j] *= drawBits(k.Draws.key, i + j) >> 32 >= threshold ? scale : 0;
    k.Dst.setQuad(i, v);
  }
}

// A thread turns a pair of values.
KERNEL(rotary, Rotary) {
  i64 half = k.Dim / 2;
  for (i64 pair : each(k.Y.len / 2)) {
    i64 head = pair / half, i = pair + head * half, angle = head / k.Heads * k.Dim + pair % half;
    float cosine = k.Angles[angle], sine = k.Angles[angle + half];
    if (k.Back) sine = -sine;
    float first = k.X[i], second = k.X[i + half];
    k.Y.set(i, first * cosine - second * sine);
    k.Y.set(i + half, second * cosine + first * sine);
  }
}
