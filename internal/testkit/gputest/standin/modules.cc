// NVRTC is g++, a module is a shared library, and a launch is a call.
#include <dlfcn.h>
#include <nvrtc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <string>

#include "standin.h"

using std::string;

struct _nvrtcProgram {
  string source, log, image;
};

// A file with no name but this one, which children can use too.
struct File {
  int descriptor = memfd_create("stand-in", MFD_CLOEXEC);
  string path = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(descriptor);

  explicit File(const string& text = "") {
    if (write(descriptor, text.data(), text.size()) < 0) die("cannot write a file");
  }
  ~File() { close(descriptor); }

  string read() const {
    string text(lseek(descriptor, 0, SEEK_END), 0);
    return text.resize(pread(descriptor, text.data(), text.size(), 0)), text;
  }
};

// No real version is so low, and what another stand-in has left in the cache goes unused.
nvrtcResult nvrtcVersion(int* major, int* minor) { return *major = seekingRaces(), *minor = VERSION, NVRTC_SUCCESS; }
const char* nvrtcGetErrorString(nvrtcResult) { return "g++ failed"; }
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* p) { return delete *p, NVRTC_SUCCESS; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* p, const char* source, const char*, int, const char* const*, const char* const*) {
  return *p = new _nvrtcProgram{source}, NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram p, int, const char* const*) {
  string text = p->source;
  for (size_t at = 0; (at = p->source.find("\nKERNEL(", at)) != string::npos;) {
    at += strlen("\nKERNEL");
    string line = p->source.substr(at, p->source.find('\n', at) - at);
    if (line.ends_with(");")) text += "\nARGUMENT_SIZE" + line;
  }
  Dl_info self;
  dladdr(reinterpret_cast<void*>(&die), &self);
  setenv("ZEROSHARD_STANDIN", string(self.dli_fname, strrchr(self.dli_fname, '/')).c_str(), 0);
  File source(text), object, log, library;
  string command =  // The link is a step of its own, so that it leaves ThreadSanitizer's library out.
      "cd \"$ZEROSHARD_STANDIN\" && g++ -std=c++17 -O2 -ffp-contract=off -fno-strict-aliasing -fno-gnu-unique -fPIC"
      " -fsanitize=alignment -fsanitize-undefined-trap-on-error -include kernel.h " +
      string(seekingRaces() ? "-fsanitize=thread --param=tsan-instrument-func-entry-exit=0" : "") + " -c -x c++ " + source.path +
      " -o " + object.path + " 2>" + log.path + " && g++ -shared -Wl,-Bsymbolic,-z,defs " + object.path + " libstandin.so -o " +
      library.path + " 2>>" + log.path;
  int status = system(command.c_str());
  p->log = log.read(), p->image = library.read();
  size_t size = p->image.size();
  p->image.insert(0, reinterpret_cast<char*>(&size), sizeof size);
  return status == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram p, size_t* size) { return *size = p->log.size() + 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram p, char* log) { return strcpy(log, p->log.c_str()), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram p, size_t* size) { return *size = p->image.size(), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram p, char* image) { return p->image.copy(image, p->image.size()), NVRTC_SUCCESS; }

struct CUmod_st {
  File file;
  int gpu = currentGPU();
  void* library = dlopen(file.path.c_str(), RTLD_NOW);
};

struct CUfunc_st {
  int gpu;
  void (*kernel)(const void*);
  const unsigned long* argumentSize;
  string name;
};

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  IN_CONTEXT;
  size_t size;
  memcpy(&size, image, sizeof size);
  *module = new CUmod_st{File(string(static_cast<const char*>(image) + sizeof size, size))};
  return (*module)->library ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleUnload(CUmodule module) {
  IN_CONTEXT;
  return dlclose(module->library), delete module, CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* f, CUmodule module, const char* name) {
  IN_CONTEXT;
  void *kernel = dlsym(module->library, name), *size = dlsym(module->library, (string(name) + "Size").c_str());
  *f = new CUfunc_st{module->gpu, reinterpret_cast<void (*)(const void*)>(kernel), static_cast<unsigned long*>(size), name};
  return kernel && size ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction f, unsigned blocks, unsigned gridY, unsigned gridZ, unsigned threads, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream, void** params, void** extra) {
  ON_STREAM(stream);
  NEED(f->gpu == stream->gpu, CUDA_ERROR_INVALID_HANDLE);
  NEED(blocks > 0 && threads > 0 && threads <= 1024, CUDA_ERROR_INVALID_VALUE);
  NEED(threads % 32 == 0 && gridY * gridZ * blockY * blockZ == 1 && sharedBytes == 0 && !extra, CUDA_ERROR_NOT_SUPPORTED);
  string argument(static_cast<char*>(params[0]), *f->argumentSize);
  count("launches"), count("launches of " + f->name);
  return stream->queue([=] { runGrid(f->kernel, argument, blocks, threads); }), CUDA_SUCCESS;
}
