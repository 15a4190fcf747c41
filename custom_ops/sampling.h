// Trilinear sampling for deformable convolution, shared by the CPU and CUDA kernels.
#pragma once

#include "geometry.h"

namespace keras_gesture {

// Flat index of a tap's (time, height, width) offsets in the offsets tensor.
KG_INLINE Index get_offset_index(const Geometry& g, Index position, Index group, Index tap) {
  return ((position * g.offset_groups + group) * g.tap_count() + tap) * 3;
}

// 0 for the lower voxel along `axis`, 1 for the upper. Bit 2 of `corner` is time, bit 0 is width.
KG_INLINE int get_corner_bit(int corner, int axis) { return (corner >> (2 - axis)) & 1; }

// A sampling location in the input, split into its floor and its fractional part.
struct Point {
  int lower[3];  // At least -1, or kOutside if all eight corners are out of bounds.
  float fraction[3];

  static constexpr int kOutside = -2;

  KG_INLINE static Point from_offset(const Geometry& g, const Coord& output, const Coord& tap,
                                     const float* offset) {
    Point point;
    for (int axis = 0; axis < 3; ++axis) {
      const Index base =
          output.index[axis] * g.stride[axis] - g.pad[axis] + tap.index[axis] * g.dilation[axis];
      float coord = static_cast<float>(base) + offset[axis];
      // NaN also fails this test, so only small finite values are converted to int.
      coord = coord >= -1.0f && coord < static_cast<float>(g.input[axis]) ? coord : kOutside;
      point.lower[axis] = static_cast<int>(coord);
      point.lower[axis] -= static_cast<float>(point.lower[axis]) > coord;
      point.fraction[axis] = coord - static_cast<float>(point.lower[axis]);
    }
    return point;
  }

  KG_INLINE bool is_outside() const {
    return lower[0] == kOutside || lower[1] == kOutside || lower[2] == kOutside;
  }

  KG_INLINE float weight(int corner) const {
    return axis_weight(corner, 0) * axis_weight(corner, 1) * axis_weight(corner, 2);
  }

  // Derivative of `weight` along `axis`. At integer coordinates it is the forward difference, so
  // zero-initialized offsets receive a gradient.
  KG_INLINE float weight_grad(int corner, int axis) const {
    const float product = axis_weight(corner, (axis + 1) % 3) * axis_weight(corner, (axis + 2) % 3);
    return get_corner_bit(corner, axis) ? product : -product;
  }

  KG_INLINE float axis_weight(int corner, int axis) const {
    return get_corner_bit(corner, axis) ? fraction[axis] : 1.0f - fraction[axis];
  }
};

// A sample point and its eight corner voxels. The input volume must be less than kMaxVoxels.
template <class Int>
class Stencil : public Point {
 public:
  static constexpr Int kMaxVoxels = Int{1} << (8 * sizeof(Int) - 3);

  KG_INLINE Stencil(const Geometry& g, const Point& point) : Point(point) {
    Int stride = 1;
    for (int axis = 2; axis >= 0; --axis) {
      const int size = static_cast<int>(g.input[axis]);
      for (int bit = 0; bit < 2; ++bit) {
        const int coord = lower[axis] + bit;
        // One out-of-bounds axis makes the sum of the three offsets negative.
        offsets_[axis][bit] = coord >= 0 && coord < size ? coord * stride : -kMaxVoxels;
      }
      stride *= size;
    }
  }

  // Voxel index of `corner` within its sample; negative if out of bounds (the value is then zero).
  KG_INLINE Int voxel(int corner) const {
    return offsets_[0][get_corner_bit(corner, 0)] + offsets_[1][get_corner_bit(corner, 1)] +
           offsets_[2][get_corner_bit(corner, 2)];
  }

 private:
  Int offsets_[3][2];
};

}  // namespace keras_gesture
