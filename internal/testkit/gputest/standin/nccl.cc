// NCCL's ranks meet in a temporary folder, where each message is a file. Every call is in progress when first asked
// about, a send ends only when it has been received, and a rank that aborts lets its peers go on with no data.
// STANDIN_NCCL, such as "1 join", gives a rank trouble: it cannot "join", or its kernels "stall", or "fail" too.
#include <nccl.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "standin.h"

namespace fs = std::filesystem;
using std::string, std::to_string;

// A message, at one of its ends.
struct End {
  ncclComm_t comm;
  CUstream stream;
  bool sends;
  int peer;
  char* at;
  size_t n;
  string file;
  bool begun = false;

  bool advance();  // reports whether it is over
};

// It is never deleted, so that a late use is caught.
struct ncclComm {
  string folder;
  int rank, size, gpu = currentGPU();
  pid_t thread = gettid();
  std::vector<int> counts[2];  // of messages received and sent, by peer
  std::vector<End> unqueued;
  ncclResult_t state = ncclInProgress;
  bool asked = false, aborted = false;

  bool has(const char* trouble) const {
    const char* setting = getenv("STANDIN_NCCL");
    return setting && setting == to_string(rank) + " " + trouble;
  }
  void check() const {
    if (aborted || thread != gettid() || gpu != currentGPU()) die("a communicator was used after its end, or away from its thread or GPU");
  }
  void sign(const char* what) const { fclose(fopen((folder + what + to_string(rank)).c_str(), "w")); }
  bool hasSigned(const char* what, int who) const { return fs::exists(folder + what + to_string(who)); }
  bool allSigned(const char* what) const {
    for (int other = 0; other < size; other++) NEED(hasSigned(what, other), false);
    return true;
  }
};

static bool reachable(int gpu, const void* at, size_t n) { return allocated(gpu, at, n) || isPinned(at, n); }

bool End::advance() {
  if (!reachable(comm->gpu, at, n)) die("memory was freed while NCCL had it");
  if (comm->aborted) return true;
  if (comm->has("fail")) comm->state = ncclRemoteError;
  if (comm->has("fail") || comm->has("stall")) return false;
  if (comm->hasSigned("left", peer)) return true;
  if (sends && !begun) {
    FILE* f = fopen((file + "~").c_str(), "w");
    if (!f || fwrite(at, 1, n, f) != n || fclose(f) != 0) die("cannot write a message");
    fs::rename(file + "~", file), begun = true;
  }
  if (sends) return !fs::exists(file);
  FILE* f = fopen(file.c_str(), "r");
  NEED(f, false);
  if (fs::file_size(file) != n || fread(at, 1, n, f) != n) die("a message is not of the size that its receiver expects");
  return fclose(f), fs::remove(file);
}

const char* ncclGetErrorString(ncclResult_t) { return "the stand-in refuses"; }
const char* ncclGetLastError(ncclComm_t) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  snprintf(id->internal, sizeof id->internal, "%s/nccl-XXXXXX", fs::temp_directory_path().c_str());
  return mkdtemp(id->internal) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  LOCKED;
  NEED(currentGPU() >= 0 && rank >= 0 && rank < size && fs::exists(id.internal), ncclInvalidArgument);
  NEED(config->magic == NCCL_API_MAGIC && config->version >= NCCL_VERSION(2, 14, 0) && config->blocking == 0, ncclInvalidArgument);
  ncclComm* c = *comm = new ncclComm{string(id.internal) + "/", rank, size};
  for (auto& counts : c->counts) counts.resize(size);
  if (c->has("join")) return c->state = ncclSystemError, ncclInProgress;
  return c->sign("joined"), ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t c, ncclResult_t* state) {
  LOCKED;
  c->check();
  if (c->state == ncclInProgress && std::exchange(c->asked, true) && c->allSigned("joined")) {
    if (CUstream stream = c->unqueued.empty() ? nullptr : c->unqueued[0].stream) {
      stream->queued.push_back([stream, ends = std::exchange(c->unqueued, {})]() mutable {
        std::erase_if(ends, [](End& end) { return end.advance(); });
        stream->stalled = !ends.empty();
      });
    }
    c->state = ncclSuccess;
  }
  return *state = c->state, ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t c) {
  LOCKED;
  c->check();
  c->aborted = true, c->sign("left");
  std::error_code anotherWasQuicker;
  if (c->allSigned("left")) fs::remove_all(c->folder, anotherWasQuicker);
  return ncclSuccess;
}

static thread_local bool grouping;
static thread_local std::vector<End> group;

ncclResult_t ncclGroupStart() { return std::exchange(grouping, true) ? ncclInvalidUsage : ncclSuccess; }

static ncclResult_t add(bool sends, const void* at, size_t n, ncclDataType_t type, int peer, ncclComm_t c, CUstream stream) {
  LOCKED;
  c->check();
  NEED(grouping && c->state != ncclInProgress, ncclInvalidUsage);
  NEED(c->state == ncclSuccess, c->state);
  NEED(type == ncclUint8 && peer >= 0 && peer < c->size && stream && stream->gpu == c->gpu && reachable(c->gpu, at, n), ncclInvalidArgument);
  string way = sends ? to_string(c->rank) + "-" + to_string(peer) : to_string(peer) + "-" + to_string(c->rank);
  group.push_back({c, stream, sends, peer, (char*)at, n, c->folder + way + "-" + to_string(c->counts[sends][peer]++)});
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* src, size_t n, ncclDataType_t type, int peer, ncclComm_t c, cudaStream_t stream) {
  return add(true, src, n, type, peer, c, stream);
}

ncclResult_t ncclRecv(void* dst, size_t n, ncclDataType_t type, int peer, ncclComm_t c, cudaStream_t stream) {
  return add(false, dst, n, type, peer, c, stream);
}

ncclResult_t ncclGroupEnd() {
  LOCKED;
  NEED(std::exchange(grouping, false), ncclInvalidUsage);
  NEED(!group.empty(), ncclSuccess);
  ncclComm_t c = group[0].comm;
  c->unqueued = std::exchange(group, {}), c->asked = false;
  return c->state = ncclInProgress;
}
