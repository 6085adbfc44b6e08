// Below this the CPU takes an exponential for zero.
constexpr float leastExponent = -64;

inline float flushedExp(float x) { return x < leastExponent ? 0 : expf(x); }
