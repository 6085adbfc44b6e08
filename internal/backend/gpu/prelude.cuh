// What every source starts with. NVRTC has no headers, and none is needed.
//
// Grids and blocks have one dimension. A sum's order may depend on shapes alone, so no atomic is of a floating type.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

// A kernel's one argument is k, whose type is declared from Go's. So is the most threads that its blocks may have.
#define KERNEL(name, Args) extern "C" __global__ void __launch_bounds__(name##Threads) name(const Args __grid_constant__ k)

enum DType : i64 { Float32 = 1, BFloat16, Float16, Int32, Byte, NF4, Mean8, Variance8 };

constexpr int warp = 32;
constexpr u32 signBit = 1u << 31, infinityBits = 0xffu << 23, quietBit = 1u << 22;

inline float infinity() { return __uint_as_float(infinityBits); }

// The casts give the bits of the CPU's: to nearest, ties to even, and a NaN to a NaN.

inline u32 shiftToEven(u32 bits, int by) { return (bits + (1u << (by - 1)) - 1 + (bits >> by & 1)) >> by; }

inline u16 toBFloat16(float v) {
  u32 bits = __float_as_uint(v);
  return v != v ? (bits | quietBit) >> 16 : shiftToEven(bits, 16);
}

inline float fromBFloat16(u16 v) { return __uint_as_float(u32(v) << 16); }

constexpr u32 halfSign = 1u << 15, halfInfinity = 0x1fu << 10, halfNormal = 1u << 10;
constexpr u32 halfShift = 13, halfRebias = (127u - 15) << 23;

inline u16 toFloat16(float v) {
  u32 bits = __float_as_uint(v), size = bits & ~signBit;
  if (size > infinityBits) {
    size = (size | quietBit) >> halfShift & ~halfSign;
  } else if (size < (halfNormal << halfShift) + halfRebias) {
    size = __float_as_uint(__uint_as_float(size) + 0.5f);
  } else {
    size = shiftToEven(size - halfRebias, halfShift);
    size = size < halfInfinity ? size : halfInfinity;
  }
  return (bits >> 16 & halfSign) | u16(size);
}

inline float fromFloat16(u16 v) {
  u32 size = v & ~halfSign;
  if (size >= halfInfinity) {
    size = size << halfShift | infinityBits | (size > halfInfinity ? quietBit : 0);
  } else if (size < halfNormal) {
    size = __float_as_uint(float(size) * 0x1p-24f);
  } else {
    size = (size << halfShift) + halfRebias;
  }
  return __uint_as_float((v & halfSign) << 16 | size);
}

// Four values, which one instruction moves.
template <class T>
struct alignas(4 * sizeof(T)) Four {
  T at[4];
  T& operator[](int i) { return at[i]; }
  T operator[](int i) const { return at[i]; }
};

using Quad = Four<float>;

// A device.Buffer. Indexing reads any floating type as float, and set rounds to it.
struct Buffer {
  void* data;
  i64 len;
  DType type;

  explicit operator bool() const { return len > 0; }

  template <class T>
  T* as() const { return static_cast<T*>(data); }

  float widen(u16 v) const { return type == BFloat16 ? fromBFloat16(v) : fromFloat16(v); }
  u16 narrow(float v) const { return type == BFloat16 ? toBFloat16(v) : toFloat16(v); }

  float operator[](i64 i) const { return type == Float32 ? as<float>()[i] : widen(as<u16>()[i]); }

  void set(i64 i, float v) const {
    if (type == Float32) {
      as<float>()[i] = v;
    } else {
      as<u16>()[i] = narrow(v);
    }
  }

  // The four values from i on, with zeros for those past the end. It is quickest where they are aligned.
  Quad quad(i64 i) const {
    if (type == Float32 && whole<float>(i)) return *reinterpret_cast<Quad*>(as<float>() + i);
    if (type != Float32 && whole<u16>(i)) {
      Four<u16> v = *reinterpret_cast<Four<u16>*>(as<u16>() + i);
      return {{widen(v[0]), widen(v[1]), widen(v[2]), widen(v[3])}};
    }
    auto one = [&](i64 j) { return j < len ? (*this)[j] : 0.f; };
    return {{one(i), one(i + 1), one(i + 2), one(i + 3)}};
  }

  // Sets the four values from i on, or as many as there are.
  void setQuad(i64 i, Quad v) const {
    if (type == Float32 && whole<float>(i)) {
      *reinterpret_cast<Quad*>(as<float>() + i) = v;
    } else if (type != Float32 && whole<u16>(i)) {
      *reinterpret_cast<Four<u16>*>(as<u16>() + i) = {{narrow(v[0]), narrow(v[1]), narrow(v[2]), narrow(v[3])}};
    } else {
#pragma unroll
      for (int j = 0; j < 4; j++) {
        if (i + j < len) set(i + j, v[j]);
      }
    }
  }

  template <class T>
  bool whole(i64 i) const { return i + 4 <= len && u64(as<T>() + i) % sizeof(Four<T>) == 0; }
};

// A Go slice.
template <class T>
struct List {
  const T* data;
  i64 len;

  const T& operator[](i64 i) const { return data[i]; }
  const T* begin() const { return data; }
  const T* end() const { return data + len; }
};

// The numbers from at up to limit, in steps, for a range-based for.
struct Steps {
  i64 at, limit, step;

  Steps begin() const { return *this; }
  Steps end() const { return *this; }
  bool operator!=(const Steps&) const { return at < limit; }
  i64 operator*() const { return at; }
  void operator++() { at += step; }
};

// This thread's share of the numbers below n, which all the grid's threads divide. With a width, every width-th number.
inline Steps each(i64 n, i64 width = 1) {
  return {(i64(blockIdx.x) * blockDim.x + threadIdx.x) * width, n, i64(gridDim.x) * blockDim.x * width};
}

// The same, where the threads of one block divide them.
inline Steps eachInBlock(i64 n, i64 width = 1) { return {threadIdx.x * width, n, blockDim.x * width}; }

// Gives each thread the combination of the values of its run of lanes, a power of 2. The whole warp must call it.
template <class T, class Combine>
T overLanes(T v, Combine combine, int lanes = warp) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) v = combine(v, __shfl_xor_sync(~0u, v, distance));
  return v;
}

// The same over the whole block, in an order that depends on its size alone.
template <class T, class Combine>
T overBlock(T v, Combine combine) {
  __shared__ T byWarp[warp];
  v = overLanes(v, combine);
  __syncthreads();  // An earlier call may still be reading.
  if (threadIdx.x % warp == 0) byWarp[threadIdx.x / warp] = v;
  __syncthreads();
  v = byWarp[0];
  for (u32 w = 1; w < blockDim.x / warp; w++) v = combine(v, byWarp[w]);
  return v;
}

// Ways to combine.
struct Plus {
  template <class T>
  T operator()(T a, T b) const { return a + b; }
};

struct Greater {  // A NaN wins, as in Go's max.
  template <class T>
  T operator()(T a, T b) const { return a > b || a != a ? a : b; }
};
