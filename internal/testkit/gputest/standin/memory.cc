// Each GPU's memory is a range of addresses, none of which is given out twice.
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <vector>

#include "standin.h"

constexpr size_t addresses = size_t(1) << 40, page = 4096;

static size_t capacity() { return size_t(skipsWork ? 80 : 4) << 30; }

struct Blocks : std::map<const char*, size_t> {
  bool hold(const void* at, size_t n) const {
    auto block = upper_bound(static_cast<const char*>(at));
    return block-- != begin() && static_cast<const char*>(at) + n <= block->first + block->second;
  }
};

static struct Memory {
  char* base = static_cast<char*>(mmap(nullptr, addresses, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t end = 0, used = 0;
  int accesses = 0;
  Blocks blocks;

  void protect() { mprotect(base, end, accesses > 0 ? PROT_READ | PROT_WRITE : PROT_NONE); }
} memories[gpuCount];

static Blocks pinned;

Access::Access(int gpu) : gpu(gpu) {
  if (memories[gpu].accesses++ == 0) memories[gpu].protect();
}

Access::~Access() {
  if (--memories[gpu].accesses == 0) memories[gpu].protect();
}

bool allocated(int gpu, const void* at, size_t n) { return n == 0 || memories[gpu].blocks.hold(at, n); }
bool isPinned(const void* at, size_t n) { return pinned.hold(at, n); }

bool anyGPUs(const void* at) {
  for (const Memory& m : memories) NEED(size_t(at) - size_t(m.base) >= addresses, true);
  return false;
}

static char* bytes(CUdeviceptr at) { return reinterpret_cast<char*>(at); }

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  IN_CONTEXT;
  return *free = capacity() - memories[currentGPU()].used, *total = capacity(), CUDA_SUCCESS;
}

// After a kernel's fault, any call may be the first to return it.
#define NOT_FAULTED NEED(!getenv("STANDIN_FAULT"), CUDA_ERROR_ILLEGAL_ADDRESS)

CUresult cuMemAlloc(CUdeviceptr* at, size_t n) {
  IN_CONTEXT;
  Memory& m = memories[currentGPU()];
  NOT_FAULTED;
  NEED(n > 0, CUDA_ERROR_INVALID_VALUE);
  NEED(m.used + n <= capacity(), CUDA_ERROR_OUT_OF_MEMORY);
  char* block = m.base + m.end;
  m.blocks[block] = n, m.used += n, m.end += (n + page - 1) / page * page;
  madvise(m.base, addresses, MADV_HUGEPAGE);  // Every wait changes the protection of every page, so they had better be few.
  mprotect(block, n, PROT_READ | PROT_WRITE);
  if (!skipsWork) memset(block, 0xff, n);  // NaN in every floating type
  if (m.accesses == 0) mprotect(block, n, PROT_NONE);
  return *at = CUdeviceptr(block), CUDA_SUCCESS;
}

// Work that is still queued will find zeros.
CUresult cuMemFree(CUdeviceptr at) {
  IN_CONTEXT;
  Memory& m = memories[currentGPU()];
  auto block = m.blocks.extract(bytes(at));
  if (!block) die("memory was freed that is not allocated");
  m.used -= block.mapped();
  return madvise(bytes(at), block.mapped(), MADV_DONTNEED), CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void* at, size_t n, unsigned) {
  IN_CONTEXT;
  NOT_FAULTED;
  count("registrations");
  return pinned.emplace(static_cast<char*>(at), n).second ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
}

CUresult cuMemHostUnregister(void* at) {
  IN_CONTEXT;
  count("registrations");
  return pinned.erase(static_cast<char*>(at)) ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}

#define ON_GPU(at) NEED(allocated(stream->gpu, bytes(at), n), CUDA_ERROR_INVALID_VALUE)

// Pinned memory is read late, and any other at once.
CUresult cuMemcpyHtoDAsync(CUdeviceptr dst, const void* src, size_t n, CUstream stream) {
  ON_STREAM(stream);
  ON_GPU(dst);
  std::vector<char> copy;
  if (!pinned.hold(src, n)) copy.assign(static_cast<const char*>(src), static_cast<const char*>(src) + n);
  count("bytes up", n);
  stream->queue([=, copy = std::move(copy)] { memcpy(bytes(dst), copy.empty() ? src : copy.data(), n); });
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* dst, CUdeviceptr src, size_t n, CUstream stream) {
  ON_STREAM(stream);
  ON_GPU(src);
  count("bytes down", n);
  if (skipsWork) memset(dst, 0, n);
  return stream->queue([=] { memcpy(dst, bytes(src), n); }), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dst, CUdeviceptr src, size_t n, CUstream stream) {
  ON_STREAM(stream);
  ON_GPU(dst);
  ON_GPU(src);
  NEED(dst == src || dst + n <= src || src + n <= dst, CUDA_ERROR_INVALID_VALUE);
  return stream->queue([=] { memmove(bytes(dst), bytes(src), n); }), CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t n, CUstream stream) {
  ON_STREAM(stream);
  ON_GPU(dst);
  return stream->queue([=] { memset(bytes(dst), value, n); }), CUDA_SUCCESS;
}
