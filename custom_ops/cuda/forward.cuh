// Deformable im2col and fused depthwise forward pass. One subwarp per position loops over the taps.
#pragma once

#include "cuda/numeric_types.cuh"
#include "cuda/subwarp.cuh"
#include "sampling.h"

namespace keras_gesture::cuda {

// Loads the eight corner values from one sample of `x`; out-of-bounds corners are zero.
template <int V, class Int, class T>
__device__ void load_corners(const Geometry& g, const Stencil<Int>& stencil, const T* x,
                             Fragment<V> (&values)[8]) {
  Packed<T, V> stored[8] = {};  // Issue all loads before the first use.
#pragma unroll
  for (int corner = 0; corner < 8; ++corner) {
    const Index voxel = stencil.voxel(corner);
    if (voxel >= 0) stored[corner] = Packed<T, V>::load(x + voxel * static_cast<Int>(g.channels));
  }
#pragma unroll
  for (int corner = 0; corner < 8; ++corner) values[corner] = stored[corner];
}

template <int V>
__device__ Fragment<V> interpolate(const Point& point, const Fragment<V> (&values)[8]) {
  Fragment<V> sum;
#pragma unroll
  for (int corner = 0; corner < 8; ++corner) sum.add_scaled(point.weight(corner), values[corner]);
  return sum;
}

// Writes the slice's im2col columns to `out`; if `Depthwise`, applies the kernel and writes y.
template <bool Depthwise, int V, class Int, class T>
__device__ void im2col(const ConvSlice& slice, const T* x, const float* offsets, const T* kernel,
                       T* out) {
  const Geometry& g = slice.geometry;
  const Int taps = g.tap_count(), channels = g.channels, group_size = g.channels / g.groups;
  for_each_task<V>(g, slice.size, [&](const LaneTask& task) {
    const Index position = slice.begin + task.item;
    const Coord output = Coord::unravel(position, g.output);
    const T* const input = x + output.sample * g.input_volume() * g.channels + task.channel;
    T* const dst = out + (Depthwise ? task.item * g.channels + task.channel
                                    : task.column_offset(slice) + task.item * taps * group_size);
    Fragment<V> y;
    Point own_point{};
    for (Int tap = 0; tap < taps; ++tap) {
      // Each lane computes one tap's sample point and broadcasts it to the subwarp.
      const unsigned src_lane = tap & (task.lanes - 1);
      if (const Index lane_tap = tap + task.lane; src_lane == 0 && lane_tap < taps) {
        own_point = Point::from_offset(
            g, output, Coord::unravel(lane_tap, g.window),
            offsets + get_offset_index(g, position, task.offset_group, lane_tap));
      }
      Point point;
      for (int axis = 0; axis < 3; ++axis) {
        point.lower[axis] = task.shuffle(src_lane, own_point.lower[axis]);
        point.fraction[axis] = task.shuffle(src_lane, own_point.fraction[axis]);
      }
      Fragment<V> values[8];
      load_corners(g, Stencil<Int>(g, point), input, values);
      if constexpr (Depthwise) {
        const Fragment<V> w = Packed<T, V>::load(kernel + Index{tap} * channels + task.channel);
        y.add_scaled(1, interpolate(point, values) * w);
      } else if (task.active) {
        interpolate(point, values).store(dst + Index{tap} * group_size);
      }
    }
    if (Depthwise && task.active) y.store(dst);
  });
}

}  // namespace keras_gesture::cuda
