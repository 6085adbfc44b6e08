// What makes CUDA C into C++ for the host. It has only what the kernels use.
#include <math.h>

#define __global__
#define __launch_bounds__(...)
#define __restrict__
#define __shared__ static   // One block runs at a time.
#define __grid_constant__ & // So every kernel takes one pointer.

// ...and beside it, how many bytes that points to.
#define ARGUMENT_SIZE(name, Args) extern "C" const unsigned long name##Size = sizeof(Args);

struct Place {
  unsigned x;
};
extern Place threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();

// Gives every lane of the warp the values of all.
const unsigned long long* amongLanes(unsigned mask, unsigned long long own);

template <class To, class From>
To bitsAs(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

template <class T>
T __shfl_sync(unsigned mask, T v, int lane) { return bitsAs<T>(amongLanes(mask, bitsAs<unsigned long long>(v))[lane % 32]); }
template <class T>
T __shfl_xor_sync(unsigned mask, T v, int by) { return __shfl_sync(mask, v, threadIdx.x ^ by); }
inline void __syncwarp() { amongLanes(~0u, 0); }

inline unsigned __float_as_uint(float v) { return bitsAs<unsigned>(v); }
inline float __uint_as_float(unsigned v) { return bitsAs<float>(v); }
inline long long __double_as_longlong(double v) { return bitsAs<long long>(v); }

template <bool BFloat>
unsigned packPair(float first, float second) {
  auto half = [](float v) -> unsigned {
    unsigned bits = __float_as_uint(v);
    return !BFloat ? bitsAs<unsigned short>(_Float16(v)) : v != v ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return half(first) | half(second) << 16;
}

// PTX's mma.m16n8k16.
void onTensorCore(bool bfloat, float* c, const unsigned* a, const unsigned* b);

template <bool BFloat>
void mma(float* c, const unsigned* a, const unsigned (&b)[2]) { onTensorCore(BFloat, c, a, b); }

// CUDA's functions may be off by so many units in the last place, and here they mostly are. At 0 they are exact.
inline float offBy(int units, float x, float y) {
  if (x == 0 || !isnormal(y)) return y;
  return __uint_as_float(__float_as_uint(y) + (__float_as_uint(x) * 0x9e3779b9 >> 31 ? units : -units));
}
inline float roughExp(float x) { return offBy(2, x, expf(x)); }
inline float roughErfc(float x) { return offBy(4, x, erfcf(x)); }
inline void roughSinCos(float x, float* sine, float* cosine) { *sine = offBy(2, x, sinf(x)), *cosine = offBy(2, x, cosf(x)); }
#define expf roughExp
#define erfcf roughErfc
#define sincosf roughSinCos

// These take integers only. CUDA's min and max of floats drop a NaN, and its atomic sums of them have no fixed order.
#define INTEGER template <class T, class = decltype(T() % T(1))>
INTEGER T min(T a, T b) { return a < b ? a : b; }
INTEGER T max(T a, T b) { return a > b ? a : b; }

void noteAtomic(const void* at, unsigned long n);

template <class T>
[[gnu::noipa, gnu::no_sanitize_thread]] T atomically(T* at, T v, T combine(T, T)) {
#ifdef __SANITIZE_THREAD__
  noteAtomic(at, sizeof v);
#endif
  T old = *at;
  return *at = combine(old, v), old;
}

INTEGER T atomicAdd(T* at, T v) { return atomically<T>(at, v, [](T a, T b) { return a + b; }); }
INTEGER T atomicMax(T* at, T v) { return atomically<T>(at, v, max<T>); }
