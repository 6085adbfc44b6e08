// A stand-in for NVIDIA's libraries, for tests. It runs the real kernels on the host, and is as unhelpful as a GPU may be:
// no work is done until something waits for it, and the host faults on touching a GPU's memory outside that work.
#include <cuda.h>

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

constexpr int gpuCount = 4;

struct CUctx_st {
  int gpu, users;
};

struct CUstream_st {
  int gpu;
  std::deque<std::function<void()>> queued;
  size_t done = 0;
  bool stalled = false;  // set by work that is waiting for another GPU, and is to be run again

  size_t end() const { return done + queued.size(); }
  void queue(std::function<void()> work);
  void runTo(size_t position);
};

// Every function starts with one of these.
extern std::recursive_mutex everything;
#define LOCKED std::lock_guard locked(everything)
#define NEED(condition, error) \
  if (!(condition)) return error
#define IN_CONTEXT \
  LOCKED;          \
  NEED(currentGPU() >= 0, CUDA_ERROR_INVALID_CONTEXT)
#define ON_STREAM(stream) \
  IN_CONTEXT;             \
  NEED(stream && stream->gpu == currentGPU(), CUDA_ERROR_INVALID_HANDLE)

int currentGPU();  // the calling thread's, or -1

// Whether some bytes lie within one allocation of a GPU.
bool allocated(int gpu, const void* at, size_t n);
bool isPinned(const void* at, size_t n);

// While one of these lives, the host can touch a GPU's memory.
struct Access {
  explicit Access(int gpu);
  ~Access();
  int gpu;
};

bool anyGPUs(const void* at);     // whether an address is in the range of one
bool threadsOwn(const void* at);  // whether it is in the running kernel's argument, or its thread's stack

extern struct Place {
  unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;

// The search for races follows a kernel's progress.
bool seekingRaces();
void beginLaunch(), beginBlock(), beginPhase();

// Counts are kept of what is asked for, by the names that package gputest gives them.
void count(const std::string& what, double more = 1);
// While this is set no kernel, product or copy is carried out, and memory is only addresses: a step of any size can be counted.
extern bool skipsWork;

// Runs a kernel, whose argument is taken by reference.
void runGrid(void (*kernel)(const void*), std::string_view argument, unsigned blocks, unsigned threads);

[[noreturn]] void die(const char* why);
[[noreturn]] void dieInKernel(const char* why);  // It names the kernel and the thread.
