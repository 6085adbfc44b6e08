// With ZEROSHARD_RACES set, g++ has a kernel report each of its loads and stores, as it would to ThreadSanitizer. Nothing
// orders two threads but a barrier of their block: not even a shuffle, which is no fence on a GPU.
#include <array>
#include <cstdint>
#include <cstdlib>
#include <unordered_map>

#include "standin.h"

bool seekingRaces() { return getenv("ZEROSHARD_RACES") && *getenv("ZEROSHARD_RACES"); }

namespace {

enum Kind { load, store, atomic, kinds };

// A phase is a block's work from one barrier to the next. A launch numbers them from 1.
uint32_t phase, firstOfBlock;
constexpr uint32_t several = ~0u;

// The latest access of one kind to some memory, unless an earlier block has made one.
struct Visit {
  uint32_t phase, thread;

  bool otherBlocks() const { return phase > 0 && phase < firstOfBlock; }
  bool otherThreads() const { return phase == ::phase && thread != threadIdx.x; }
};

constexpr uintptr_t page = 4096, cell = 2;  // No kernel moves less.
using Cell = std::array<Visit, kinds>;
using Visits = std::unordered_map<uintptr_t, std::array<Cell, page / cell>>;
Visits global, shared;

void note(Cell& visits, Kind kind) {
  for (Kind earlier : {load, store, atomic}) {
    if (earlier == kind && kind != store) continue;
    if (visits[earlier].otherBlocks()) dieInKernel("two blocks race");
    if (visits[earlier].otherThreads()) dieInKernel("two threads of a block race");
  }
  Visit& own = visits[kind];
  if (!own.otherBlocks()) own = {phase, own.otherThreads() ? several : threadIdx.x};
}

void note(const void* at, size_t n, Kind kind) {
  if (at == &threadIdx || at == &blockIdx || at == &blockDim || at == &gridDim || threadsOwn(at)) return;
  bool onGPU = anyGPUs(at);
  if (onGPU && !allocated(currentGPU(), at, n)) dieInKernel("memory is used that is not allocated");
  for (uintptr_t a = uintptr_t(at); a < uintptr_t(at) + n; a += cell) note((onGPU ? global : shared)[a / page][a % page / cell], kind);
}

}  // namespace

void beginLaunch() { global.clear(), phase = 0; }
void beginBlock() { shared.clear(), firstOfBlock = phase + 1; }
void beginPhase() { phase++; }

void noteAtomic(const void* at, unsigned long n) { note(at, n, atomic); }

extern "C" {
void __tsan_init() {}
void __tsan_read_range(void* at, size_t n) { note(at, n, load); }
void __tsan_write_range(void* at, size_t n) { note(at, n, store); }
#define HOOKS(n)                                       \
  void __tsan_read##n(void* at) { note(at, n, load); } \
  void __tsan_write##n(void* at) { note(at, n, store); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
}
