// XLA FFI handler that launches any of the CUDA kernels by name.
#include <cstring>

#include "cuda/driver.h"
#include "xla/ffi/api/ffi.h"

namespace keras_gesture {
namespace {

namespace ffi = xla::ffi;

// Kernel arguments are the first `read_count` inputs, then the results. Other inputs alias results.
ffi::Error launch(void* stream, std::string_view cubin, std::string_view function,
                  ffi::Span<const int64_t> fields, int64_t read_count, ffi::RemainingArgs inputs,
                  ffi::RemainingRets results) {
  cuda::ConvSlice slice;
  if (fields.size() * sizeof(int64_t) != sizeof(slice)) {
    return ffi::Error::InvalidArgument("`fields` must match the layout of ConvSlice");
  }
  std::memcpy(&slice, fields.begin(), sizeof(slice));
  std::vector<void*> tensors;
  for (int64_t n = 0; n < read_count; ++n) {
    tensors.push_back(inputs.get<ffi::AnyBuffer>(n)->untyped_data());
  }
  for (size_t n = 0; n < results.size(); ++n) {
    tensors.push_back(results.get<ffi::AnyBuffer>(n).value()->untyped_data());
  }
  try {
    cuda::launch(std::string(cubin), std::string(function), slice, tensors, stream);
  } catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
  }
  return ffi::Error::Success();
}

}  // namespace
}  // namespace keras_gesture

XLA_FFI_DEFINE_HANDLER_SYMBOL(KerasGestureLaunch, keras_gesture::launch,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::PlatformStream<void*>>()
                                  .Attr<std::string_view>("cubin")
                                  .Attr<std::string_view>("function")
                                  .Attr<xla::ffi::Span<const int64_t>>("fields")
                                  .Attr<int64_t>("read")
                                  .RemainingArgs()
                                  .RemainingRets());
