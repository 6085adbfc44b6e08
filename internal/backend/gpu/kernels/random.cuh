// Package random's draws, from a stream's key.

inline u64 mix(u64 x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

inline u64 drawBits(u64 key, u64 index) { return mix(mix((index + 1) * 0x9e3779b97f4a7c15 + key) ^ key); }

inline u64 splitKey(u64 key, u64 n) { return mix(~drawBits(key, n)); }

// From 0 up to 1.
inline float drawUniform(u64 key, u64 index) { return float(drawBits(key, index) >> 40) / (1 << 24); }
