// GPUs, their contexts, streams and events.
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <vector>

#include "standin.h"

std::recursive_mutex everything;

void die(const char* why) {
  fprintf(stderr, "the stand-in for CUDA: %s\n", why);
  abort();
}

static CUctx_st contexts[gpuCount];
static thread_local std::vector<CUcontext> current;

int currentGPU() { return current.empty() || current.back()->users == 0 ? -1 : current.back()->gpu; }

static int visible() {
  const char* list = getenv("CUDA_VISIBLE_DEVICES");  // such as "0,1"
  return list ? std::min<int>((strlen(list) + 1) / 2, gpuCount) : gpuCount;
}

CUresult cuInit(unsigned) { return visible() > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }  // The real NVRTC asks.
CUresult cuGetErrorString(CUresult, const char** text) { return *text = "the stand-in refuses", CUDA_SUCCESS; }

CUresult cuDriverGetVersion(int* version) {
  const char* setting = getenv("STANDIN_DRIVER");  // such as "12040"
  return *version = setting ? atoi(setting) : CUDA_VERSION, CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) { return *count = visible(), CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int room, CUdevice) { return snprintf(name, room, "stand-in"), CUDA_SUCCESS; }

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice gpu) {
  const char* list = getenv("CUDA_VISIBLE_DEVICES");
  return *uuid = {{list ? list[2 * gpu] : char('0' + gpu)}}, CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = 9, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = 0, CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice gpu) {
  LOCKED;
  *context = &(contexts[gpu] = {gpu, contexts[gpu].users + 1});
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice gpu) {
  LOCKED;
  if (contexts[gpu].users-- == 0) die("a context was released once too often");
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) { return current.push_back(context), CUDA_SUCCESS; }

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (current.empty()) die("a context was popped on another thread than it was pushed on");
  *context = current.back();
  return current.pop_back(), CUDA_SUCCESS;
}

void CUstream_st::queue(std::function<void()> work) { queued.push_back(skipsWork ? [] {} : work); }

void CUstream_st::runTo(size_t position) {
  while (done < position) {
    for (Access access(gpu); done < position; done++, queued.pop_front()) {
      stalled = false, queued.front()();
      if (stalled) break;
    }
    if (done < position) everything.unlock(), usleep(500), everything.lock();
  }
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  IN_CONTEXT;
  return *stream = new CUstream_st{currentGPU()}, CUDA_SUCCESS;
}

// Events may still refer to a stream, so it is never deleted.
CUresult cuStreamDestroy(CUstream stream) {
  ON_STREAM(stream);
  return stream->done = stream->end(), stream->queued.clear(), CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ON_STREAM(stream);
  count("waits", stream->done < stream->end());
  return stream->runTo(stream->end()), CUDA_SUCCESS;
}

struct CUevent_st {
  CUstream stream;
  size_t position;

  void await() const {
    if (stream) stream->runTo(position);
  }
};

CUresult cuEventCreate(CUevent* event, unsigned) {
  IN_CONTEXT;
  return *event = new CUevent_st{}, CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) { return delete event, CUDA_SUCCESS; }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ON_STREAM(stream);
  return *event = {stream, stream->end()}, CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  ON_STREAM(stream);
  return stream->queued.push_back([recorded = *event] { recorded.await(); }), CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  IN_CONTEXT;
  count("waits", event->stream && event->stream->done < event->position);
  return event->await(), CUDA_SUCCESS;
}
