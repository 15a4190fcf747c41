// Specialized algorithms that conv.cc tries before the general igemm. Each returns false, with no
// effect, if it does not support the geometry or igemm is likely to be faster.
#pragma once

#include "cpu/conv_index_map.h"
#include "cpu/igemm.h"

namespace keras_gesture::cpu {

bool try_dwconv(Device&, const Geometry&, const ConvIndexMap&, const float* x, const float* kernel,
                bool transposed, float* y, const Epilogue* = nullptr);
bool try_dwconv_kernel_grad(Device&, const Geometry&, const float* x, const float* dy,
                            float* dkernel);

bool try_winograd_conv(Device&, const Geometry&, const float* x, const float* kernel,
                       bool transposed, float* y, const Epilogue* = nullptr);
bool try_winograd_kernel_grad(Device&, const Geometry&, const float* x, const float* dy,
                              float* dkernel);

bool try_stem_conv(Device&, const Geometry&, const float* x, const float* kernel, float* y,
                   const Epilogue*);
bool try_stem_kernel_grad(Device&, const Geometry&, const float* x, const float* dy,
                          float* dkernel);

bool try_gemm_kernel_grad(Device&, const Geometry&, const IndirectionBuffer&, const float* dy,
                          float* dkernel);

}  // namespace keras_gesture::cpu
