// Source and destination index maps for a convolution and for its input gradient.
#pragma once

#include <array>
#include <vector>

#include "cpu/parallel.h"

namespace keras_gesture::cpu {

// At iteration i < size along an axis, a tap reads source index i * src_stride + tap.offset, and
// the result is written to destination index i * dst_stride + dst_offset.
struct AxisMap {
  struct Tap {
    Index index, offset;
  };
  Index size, src_size, src_stride, dst_size, dst_stride, dst_offset;
  std::vector<Tap> taps;  // Sorted by ascending offset.

  bool in_bounds(Index i) const { return i >= 0 && i < src_size; }
  Index dst_index(Index i) const { return i * dst_stride + dst_offset; }
};

struct ConvIndexMap {
  AxisMap time, height, width;

  static ConvIndexMap forward(const Geometry& g) {
    const auto map_axis = [&](int a) {
      AxisMap axis{g.output[a], g.input[a], g.stride[a], g.output[a], 1, 0, {}};
      for (Index k = 0; k < g.window[a]; ++k) {
        axis.taps.push_back({k, k * g.dilation[a] - g.pad[a]});
      }
      return axis;
    };
    return {map_axis(0), map_axis(1), map_axis(2)};
  }

  // Sub-pixel decomposition: inputs at `phase`, phase + stride, ... are read by the same subset of
  // taps, so their gradient is a unit-stride convolution of dy with that subset.
  static ConvIndexMap backward(const Geometry& g, const Index (&phase)[3]) {
    const auto map_axis = [&](int a) {
      const Index stride = g.stride[a], size = ceil_div(g.input[a] - phase[a], stride);
      AxisMap axis{size, g.output[a], 1, g.input[a], stride, phase[a], {}};
      for (Index k = g.window[a] - 1; k >= 0; --k) {
        const Index distance = phase[a] + g.pad[a] - k * g.dilation[a];
        if (distance % stride == 0) axis.taps.push_back({k, distance / stride});
      }
      return axis;
    };
    return {map_axis(0), map_axis(1), map_axis(2)};
  }

  // Calls visit(flat tap index in the kernel, per-axis offsets), with width as the innermost axis.
  template <class Visit>
  void for_each_tap(const Geometry& g, const Visit& visit) const {
    for (const auto& t : time.taps) {
      for (const auto& h : height.taps) {
        for (const auto& w : width.taps) {
          visit((t.index * g.window[1] + h.index) * g.window[2] + w.index,
                std::array<Index, 3>{t.offset, h.offset, w.offset});
        }
      }
    }
  }

  // Voxel index of the start of the source row that a tap reads; negative if the row is padding.
  Index src_row_start(const Coord& coord, Index time_offset, Index height_offset) const {
    const Index t = coord.index[0] * time.src_stride + time_offset;
    const Index h = coord.index[1] * height.src_stride + height_offset;
    if (!time.in_bounds(t) || !height.in_bounds(h)) return -1;
    return ((coord.sample * time.src_size + t) * height.src_size + h) * width.src_size;
  }

  bool is_dst_contiguous() const {
    return time.dst_stride * height.dst_stride * width.dst_stride == 1;
  }
  Index dst_index(const Coord& coord) const {
    const Index t = coord.sample * time.dst_size + time.dst_index(coord.index[0]);
    const Index h = t * height.dst_size + height.dst_index(coord.index[1]);
    return h * width.dst_size + width.dst_index(coord.index[2]);
  }
};

}  // namespace keras_gesture::cpu
