// Fused convolution epilogue: per-channel scale and shift, residual add, and clamp (ReLU, ReLU6).
#pragma once

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace keras_gesture::cpu {

// NaN fails both comparisons and therefore propagates.
KG_FORCE_INLINE Vec clamp(Vec value, ClampBounds bounds) {
  const Vec low = splat(bounds.min), high = splat(bounds.max);
  value = value < low ? low : value;
  return value > high ? high : value;
}

// `value` is the vector of outputs that starts at `channel` and will be stored at y[offset].
template <class Lanes>
KG_FORCE_INLINE Vec apply_epilogue(const Epilogue& epilogue, Vec value, Index channel, Index offset,
                                   Lanes lanes) {
  value = value * lanes.load(epilogue.scale + channel) + lanes.load(epilogue.shift + channel);
  if (epilogue.shortcut) value += lanes.load(epilogue.shortcut + offset);
  return clamp(value, epilogue.bounds);
}

}  // namespace keras_gesture::cpu
