// Diagonal weight layout, which lets narrow groups use full-vector multiplies.
//
// When a vector holds several groups of `group_size` channels (a power of two), channel c
// contributes only to filters c ^ j for j < group_size. Lane f of diagonal j holds the weight from
// channel f ^ j to filter f. A depthwise convolution has one diagonal.
#pragma once

#include "cpu/simd.h"
#include "geometry.h"

namespace keras_gesture::cpu {

inline bool has_narrow_groups(const Geometry& g) {
  return g.channels == g.filters && kLanes % (g.channels / g.groups) == 0;
}

// Converts a tap's weight rows to diagonals in place. It is its own inverse.
template <int GroupSize>
KG_FORCE_INLINE void transpose_diagonals(Vec (&rows)[GroupSize]) {
  KG_UNROLL for (int bit = 1; bit < GroupSize; bit *= 2) {
    const IntVec swap_mask = (iota(LaneSeq{}) & bit) != 0;
    KG_UNROLL for (int n = 0; n < GroupSize; ++n) {
      if (n & bit) continue;
      const Vec a = rows[n], b = rows[n + bit];
      rows[n] = swap_mask ? b : a;
      rows[n + bit] = swap_mask ? a : b;
    }
  }
}

// View of one vector of filters in one tap of a kernel.
struct DiagonalView {
  Index group_size, filters, tap, first_filter;

  template <int GroupSize>
  KG_FORCE_INLINE void read_rows(const float* kernel, Vec (&rows)[GroupSize]) const {
    KG_UNROLL for (int n = 0; n < GroupSize; ++n) rows[n] = lanes().load(kernel + row_offset(n));
  }

  // Calls store_fn(j, diagonal j) for each diagonal.
  template <int GroupSize = kLanes, class Store>
  void read(const float* kernel, const Store& store_fn) const {
    if constexpr (GroupSize > 1) {
      if (group_size < GroupSize) return read<GroupSize / 2>(kernel, store_fn);
    }
    Vec rows[GroupSize];
    read_rows(kernel, rows);
    transpose_diagonals(rows);
    KG_UNROLL for (int j = 0; j < GroupSize; ++j) store_fn(j, rows[j]);
  }

  // Writes load_fn(j) as diagonal j.
  template <int GroupSize = kLanes, class Load>
  void write(float* kernel, const Load& load_fn) const {
    if constexpr (GroupSize > 1) {
      if (group_size < GroupSize) return write<GroupSize / 2>(kernel, load_fn);
    }
    Vec rows[GroupSize];
    KG_UNROLL for (int j = 0; j < GroupSize; ++j) rows[j] = load_fn(j);
    transpose_diagonals(rows);
    KG_UNROLL for (int n = 0; n < GroupSize; ++n) lanes().store(kernel + row_offset(n), rows[n]);
  }

 private:
  LaneMask lanes() const { return LaneMask(filters - first_filter); }
  Index row_offset(int n) const { return (tap * group_size + n) * filters + first_filter; }
};

}  // namespace keras_gesture::cpu
