// These round where the CPU's loops do, so a chunk gets the same bits wherever it is updated.

// Tells the compiler what the type is, so that all of a thread's loads can be under way at once.
inline Buffer floats(Buffer b) { return {b.data, b.len, Float32}; }

template <class Rule>
float gradient(const Rule& k, float grad, float weight) {
  float g = grad * k.Scale;
  return (g > k.Limit ? k.Limit : g < -k.Limit ? -k.Limit : g) + k.L2 * weight;
}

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
