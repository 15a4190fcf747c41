// Launch configuration and arguments of the kernels in deform_conv.cu.
#pragma once

#include "geometry.h"

namespace keras_gesture::cuda {

// The callers' launch configuration. Any grid size works; blocks must be whole warps.
constexpr unsigned kWarpSize = 32, kBlockThreads = 128, kBlocks = 4096;

// First argument of every kernel: a convolution and its output positions [begin, begin + size). The
// number of sample points, one per (position, offset group, tap), must be less than 2^32.
struct ConvSlice {
  Geometry geometry;
  Index begin, size;

  KG_INLINE Index row_count() const { return size * geometry.tap_count(); }
  KG_INLINE Index point_count() const { return row_count() * geometry.offset_groups; }
};

}  // namespace keras_gesture::cuda
