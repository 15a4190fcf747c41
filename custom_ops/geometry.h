// Geometry of a 3D convolution. Trivially copyable, so a CUDA kernel can take it by value.
#pragma once

#ifdef __CUDACC__
#define KG_INLINE __host__ __device__ inline
#else
#define KG_INLINE inline
#endif

namespace keras_gesture {

using Index = long long;

// Spatial axes are (time, height, width). A tap is one kernel element and a position is one output
// voxel. Tensors are contiguous and channels-last (NDHWC):
//   x        (batch, input..., channels)
//   offsets  (batch, output..., offset_groups, taps, 3)
//   kernel   (window..., channels / groups, filters)
//   y        (batch, output..., filters)
struct Geometry {
  Index batch, channels, filters, groups, offset_groups;
  Index input[3], output[3], window[3];
  Index stride[3], dilation[3], pad[3];  // `pad` is the leading padding.

  KG_INLINE Index tap_count() const { return window[0] * window[1] * window[2]; }
  KG_INLINE Index input_volume() const { return input[0] * input[1] * input[2]; }
  KG_INLINE Index output_volume() const { return output[0] * output[1] * output[2]; }
  KG_INLINE Index position_count() const { return batch * output_volume(); }
};

// A coordinate in a batch of 3D grids.
struct Coord {
  Index sample, index[3];

  KG_INLINE static Coord unravel(Index flat_index, const Index (&size)[3]) {
    Coord coord;
    for (int axis = 2; axis >= 0; --axis) {
      coord.index[axis] = flat_index % size[axis];
      flat_index /= size[axis];
    }
    coord.sample = flat_index;
    return coord;
  }

  // Increments the coordinate in row-major order, without division.
  KG_INLINE void advance(const Index (&size)[3]) {
    for (int axis = 2; axis >= 0; --axis) {
      if (++index[axis] < size[axis]) return;
      index[axis] = 0;
    }
    ++sample;
  }
};

}  // namespace keras_gesture
