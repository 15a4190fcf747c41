// Subwarp work distribution. A subwarp is a group of adjacent lanes that processes one item and one
// chunk of its channels, one vector per lane, so that memory accesses coalesce.
#pragma once

#include "cuda/launch.h"

namespace keras_gesture::cuda {

constexpr unsigned kFullMask = ~0u;

struct LaneTask {
  Index item;
  unsigned offset_group, channel;
  unsigned lane, lanes;  // Lane index in the subwarp, and subwarp size.
  bool active;  // An inactive lane duplicates a valid task and only takes part in shuffles.

  template <class Value>
  __device__ Value shuffle(unsigned src_lane, Value value) const {
    return __shfl_sync(kFullMask, value, src_lane, lanes);
  }

  __device__ float reduce_sum(float value) const {
    for (unsigned bit = lanes / 2; bit; bit /= 2) value += __shfl_xor_sync(kFullMask, value, bit);
    return value;
  }

  // Offset of this lane's channel in the im2col buffer, (groups, rows, group_size).
  __device__ Index column_offset(const ConvSlice& slice) const {
    const unsigned group_size = slice.geometry.channels / slice.geometry.groups;
    return channel / group_size * slice.row_count() * group_size + channel % group_size;
  }
};

// Warp-uniform grid-stride loop that calls visit(task). Adjacent subwarps get adjacent items.
template <int V, class Visit>
__device__ void for_each_task(const Geometry& g, Index items, const Visit& visit) {
  const unsigned width = g.channels / g.offset_groups, vectors = width / V;
  unsigned lanes = kWarpSize;
  // Smaller subwarps leave fewer lanes idle, but below 8 lanes they use only part of a cache line.
  while (lanes / 2 >= vectors || (lanes > 8 && 8 * (-vectors % lanes) > vectors)) lanes /= 2;
  const unsigned chunks = (vectors + lanes - 1) / lanes, lane = threadIdx.x % lanes;
  const Index tasks = items * g.offset_groups * chunks;
  const Index warp = Index{blockIdx.x} * (blockDim.x / kWarpSize) + threadIdx.x / kWarpSize;
  const Index stride = Index{gridDim.x} * (blockDim.x / lanes);
  for (Index first = warp * (kWarpSize / lanes); first < tasks; first += stride) {
    const Index task = first + threadIdx.x % kWarpSize / lanes;
    const Index clamped = task < tasks ? task : first;
    const unsigned outer = clamped / items, group = outer / chunks;
    const unsigned vector = outer % chunks * lanes + lane;
    const unsigned channel = group * width + (vector < vectors ? vector * V : 0);
    visit(LaneTask{clamped - outer * items, group, channel, lane, lanes,
                   task < tasks && vector < vectors});
  }
}

}  // namespace keras_gesture::cuda
