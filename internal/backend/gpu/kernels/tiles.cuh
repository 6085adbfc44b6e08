// Products of small matrices, for a block of four warps. The left factor and the result lie in registers, as tensor cores
// have them, and the right factor in shared memory. Factors are rounded to a given type, and sums are float32.

constexpr int side = 64, tileThreads = 4 * warp;

#ifdef __CUDA_ARCH__  // The stand-in has its own.

// Rounds two values, and puts the first in the low half.
template <bool BFloat>
u32 packPair(float first, float second) {
  u32 pair;
  if constexpr (BFloat) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  if constexpr (!BFloat) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// The warp adds to c [16, 8] the product of a [16, 16] and b [16, 8].
template <bool BFloat>
void mma(float* c, const u32* a, const u32 (&b)[2]) {
#define MMA(type)                                                                                                           \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (BFloat) MMA("bf16");
  if constexpr (!BFloat) MMA("f16");
}

#endif

// A matrix within a buffer. Beyond its rows and columns it is zeros. It is small, since several lie in registers.
struct Window {
  u8* first;  // null if the buffer is absent
  int type, pitch, rows, cols;

  Buffer data() const { return {first, first != nullptr, DType(type)}; }
  i64 at(int row, int col) const { return i64(row) * pitch + col; }
  bool has(int row, int col) const { return row < rows && col < cols; }
  float operator()(int row, int col) const { return has(row, col) ? data()[at(row, col)] : 0; }

  Window skip(i64 values) const { return {first ? first + values * (type == Float32 ? 4 : 2) : first, type, pitch, rows, cols}; }
  Window from(int row, int col) const { return {skip(at(row, col)).first, type, pitch, rows - row, cols - col}; }
};

// A thread's part of a square of the side. A warp has 16 of its rows, and four neighbouring lanes share two of those: of
// every eight columns, each lane has two.
//
// A loop over it must be unrolled to keep it in registers, so whatever is long or rare is done in loops of its own.
struct Fragment {
  static constexpr int size = side * side / tileThreads;
  float at[size];

  // Which of the thread's two rows a value is in, where that is, and the value's column.
  static int half(int i) { return i / 2 % 2; }
  static int row(int half) { return threadIdx.x / warp * 16 + threadIdx.x % warp / 4 + 8 * half; }
  static int col(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

  // An absent buffer takes nothing.
  void store(const Window& to) const {
    Fragment inMemory = *this;
#pragma unroll 1
    for (int i = 0; i < size && to.first; i++) {
      if (to.has(row(half(i)), col(i))) to.data().set(to.at(row(half(i)), col(i)), inMemory.at[i]);
    }
  }
};

#define EACH_OF_FRAGMENT(i) _Pragma("unroll") for (int i = 0; i < Fragment::size; i++)

// Combines the values of the lanes that share a row.
template <class Combine>
float overRow(float v, Combine combine) { return overLanes(v, combine, 4); }

// A fragment as the left factor of a product: in 16 bits, its values are rounded and packed in pairs.
template <DType type>
struct Left {
  using Element = u16;
  u32 pairs[Fragment::size / 2];

  explicit Left(const Fragment& f = {}) {
    EACH_OF_FRAGMENT(i) if (i % 2 == 0) pairs[i / 2] = packPair<type == BFloat16>(f.at[i], f.at[i + 1]);
  }
  void setPair(int i, const u16& first) { pairs[i / 2] = reinterpret_cast<const u32&>(first); }
};

template <>
struct Left<Float32> : Fragment {
  using Element = float;

  explicit Left(const Fragment& f = {}) : Fragment(f) {}
  void setPair(int i, const float& first) { at[i] = first, at[i + 1] = (&first)[1]; }
};

// A square of the side in shared memory. The padding of its rows spreads each column over the banks.
template <DType type>
struct alignas(16) Tile {
  using T = typename Left<type>::Element;
  static constexpr int perMove = 16 / sizeof(T);
  struct alignas(16) Move {
    T at[perMove];
  };

  T at[side][side + perMove];

  // The whole block must call it. Unless the tile is float32, the window has its type.
  void load(const Window& from) {
    const T* values = reinterpret_cast<const T*>(from.first);
    __syncthreads();
    if (from.type == type && (u64(values) | from.pitch * sizeof(T) | from.cols * sizeof(T)) % sizeof(Move) == 0) {
#pragma unroll
      for (int n = 0; n < side * side / perMove / tileThreads; n++) {
        int i = (n * tileThreads + threadIdx.x) * perMove, row = i / side, col = i % side;
        reinterpret_cast<Move&>(at[row][col]) = from.has(row, col) ? reinterpret_cast<const Move&>(values[from.at(row, col)]) : Move{};
      }
    } else {
#pragma unroll 1
      for (int i = threadIdx.x; i < side * side; i += tileThreads) {
        int row = i / side, col = i % side;
        at[row][col] = !from.has(row, col) ? T() : type == Float32 ? T(from(row, col)) : values[from.at(row, col)];
      }
    }
    __syncthreads();
  }

  void copyTo(Left<type>& own) const {
    EACH_OF_FRAGMENT(i) if (i % 2 == 0) own.setPair(i, at[Fragment::row(Fragment::half(i))][Fragment::col(i)]);
  }
};

// Adds to sums the product of left and a tile, or the tile's transpose. Beyond some depth one of them is zeros.
template <bool Transposed, DType type>
void multiply(Fragment& sums, const Left<type>& left, const Tile<type>& right, int depth) {
  int lane = threadIdx.x % warp;
  auto factor = [&](int k, int col) -> auto& { return Transposed ? right.at[col][k] : right.at[k][col]; };
  if constexpr (type == Float32) {
    Fragment rest = left;  // It moves along, so that the loop need not be unrolled.
#pragma unroll 1
    for (int k = 0; k < min(depth, side); k += 2) {
      float a[4];
#pragma unroll
      for (int i = 0; i < 4; i++) a[i] = __shfl_sync(~0u, rest.at[i], lane / 4 * 4 + k / 2 % 4);
      EACH_OF_FRAGMENT(i) {
        int half = Fragment::half(i), col = Fragment::col(i);
        sums.at[i] = fmaf(a[2 * half + 1], factor(k + 1, col), fmaf(a[2 * half], factor(k, col), sums.at[i]));
      }
      if (k % 8 == 6) EACH_OF_FRAGMENT(i) rest.at[i] = rest.at[min(i + 4, Fragment::size - 1)];
    }
  } else {
    auto pair = [&](int k, int col) {
      return Transposed ? reinterpret_cast<const u32&>(factor(k, col)) : factor(k, col) | u32(factor(k + 1, col)) << 16;
    };
#pragma unroll
    for (int step = 0; step < side / 16; step++) {
      if (16 * step >= depth) break;
#pragma unroll
      for (int j = 0; j < side / 8; j++) {
        int k = 16 * step + lane % 4 * 2, col = 8 * j + lane / 4;
        mma<type == BFloat16>(sums.at + 4 * j, left.pairs + 4 * step, {pair(k, col), pair(k + 8, col)});
      }
    }
  }
}
