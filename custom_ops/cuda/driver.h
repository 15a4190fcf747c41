// Launches cubin kernels through the CUDA driver API, so callers need no CUDA toolkit and are
// independent of their framework's CUDA runtime version. Failures throw std::runtime_error.
#pragma once

#include <dlfcn.h>

#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "cuda/launch.h"

namespace keras_gesture::cuda {

// Calls the driver API function `name`. The framework must have made the CUDA context current.
template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = library ? dlsym(library, name) : nullptr;
  const int code = function ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : -1;
  if (!code) return;
  const std::string hint = std::string(name) != "cuModuleLoad"
                               ? ""
                               : ". If the compiler is newer than the driver, update the driver "
                                 "or `pip install nvidia-cuda-nvrtc-cu12`.";
  throw std::runtime_error(name + (" failed with CUDA error " + std::to_string(code)) + hint);
}

inline void* get_function(const std::string& cubin, const std::string& name) {
  static std::mutex mutex;
  static std::map<std::pair<void*, std::string>, void*> modules;
  const std::lock_guard<std::mutex> lock(mutex);
  void *context, *function;
  call_driver("cuCtxGetCurrent", &context);
  void*& module = modules[{context, cubin}];
  if (!module) call_driver("cuModuleLoad", &module, cubin.c_str());
  call_driver("cuModuleGetFunction", &function, module, name.c_str());
  return function;
}

inline void launch(const std::string& cubin, const std::string& name, ConvSlice slice,
                   std::vector<void*> tensors, void* stream) {
  if (!slice.size) return;
  if (slice.point_count() >> 32) throw std::runtime_error("A CUDA launch needs < 2^32 points");
  std::vector<void*> arguments{&slice};
  for (void*& tensor : tensors) arguments.push_back(&tensor);
  call_driver("cuLaunchKernel", get_function(cubin, name), kBlocks, 1u, 1u, kBlockThreads, 1u, 1u,
              0u, stream, arguments.data(), static_cast<void**>(nullptr));
}

}  // namespace keras_gesture::cuda
