// A block's threads take turns, each on a stack of its own, and give way only where they wait for each other.
#include <dlfcn.h>
#include <ucontext.h>

#include <cstdlib>
#include <string>

#include "standin.h"

Place threadIdx, blockIdx, blockDim, gridDim;

constexpr unsigned warp = 32, stackBytes = 64 << 10;
enum Stop { atShuffle, atBarrier, atEnd };

static struct Thread {
  void* resume[5];
  void* stack;
  Stop stop;
} threads[1024];

static void* scheduler[5];
static void (*kernel)(const void*);
static std::string_view argument;
static unsigned long long offered[2][warp];  // A lane may offer its next value while others have yet to read the last.
static unsigned shuffles;

bool threadsOwn(const void* at) {
  return size_t(at) - size_t(threads[threadIdx.x].stack) < stackBytes || size_t(at) - size_t(argument.data()) < argument.size();
}

void dieInKernel(const char* why) {
  Dl_info symbol;
  dladdr(reinterpret_cast<void*>(kernel), &symbol);
  using std::to_string;
  die((std::string(symbol.dli_sname) + ", block " + to_string(blockIdx.x) + ", thread " + to_string(threadIdx.x) + ": " + why).c_str());
}

// These jumps cost a few instructions, and swapcontext a system call.
[[gnu::noipa]] static void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] static void giveWay(Stop stop) {
  threads[threadIdx.x].stop = stop;
  if (!__builtin_setjmp(threads[threadIdx.x].resume)) jump(scheduler);
}

void __syncthreads() { giveWay(atBarrier); }

const unsigned long long* amongLanes(unsigned mask, unsigned long long own) {
  if (mask != ~0u) dieInKernel("a shuffle is of less than a warp");
  unsigned long long* values = offered[shuffles % 2];
  values[threadIdx.x % warp] = own;
  return giveWay(atShuffle), values;
}

static void live() {
  for (;; giveWay(atEnd)) kernel(argument.data());
}

[[gnu::noipa]] static void make() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = threads[threadIdx.x].stack = malloc(stackBytes), .ss_size = stackBytes};
  makecontext(&context, live, 0);
  setcontext(&context);
}

[[gnu::noipa]] static Stop runThread(unsigned thread) {
  threadIdx.x = thread;
  if (!__builtin_setjmp(scheduler)) threads[threadIdx.x].stack ? jump(threads[threadIdx.x].resume) : make();
  return threads[threadIdx.x].stop;
}

// Runs some things to their next stop, which must be the same for all. Odd blocks go backwards, so that a missing barrier
// shows whichever thread it is that comes too early.
static Stop together(unsigned n, auto run) {
  auto turn = [&](unsigned i) { return run(blockIdx.x % 2 ? n - 1 - i : i); };
  Stop first = turn(0);
  for (unsigned i = 1; i < n; i++) {
    if (turn(i) != first) dieInKernel("some threads miss a shuffle or a barrier that others wait at");
  }
  return first;
}

static Stop runWarp(unsigned index) {
  for (;; shuffles++) {
    Stop stop = together(warp, [&](unsigned lane) { return runThread(index * warp + lane); });
    if (stop != atShuffle) return stop;
  }
}

void runGrid(void (*function)(const void*), std::string_view value, unsigned blocks, unsigned size) {
  kernel = function, argument = value, gridDim.x = blocks, blockDim.x = size;
  beginLaunch();
  for (blockIdx.x = blocks; blockIdx.x-- > 0;) {
    beginBlock();
    do beginPhase();
    while (together(size / warp, runWarp) != atEnd);
  }
}
