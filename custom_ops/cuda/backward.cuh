// Deformable col2im: the gradients of trilinear sampling.
//
// A per-point scatter costs eight loads and eight atomic adds per column value, but with a 3x3x3
// kernel about 27 points share the same eight corners. So points are first binned by their corners
// into linked lists. One subwarp per bin then loads the corners once, accumulates their gradients
// in registers while it traverses the list, and adds them to dx once.
#pragma once

#include "cuda/forward.cuh"

namespace keras_gesture::cuda {

// The depthwise kernel gradient is replicated to reduce atomic contention.
constexpr unsigned kGradReplicas = 64;

// One sample point. There is one node per offset group and im2col row of the slice.
struct alignas(16) Node {
  float fraction[3];  // fraction[0] is negative if the point is entirely out of bounds.
  unsigned next;      // 1-based row of the next node; 0 ends the list.
};

// 1-based first row of a list, global to the batch so that heads from earlier slices test as stale.
using Head = unsigned long long;

// The bins between voxels, for the samples that a slice overlaps: input size + 1 bins per axis.
struct BinGrid {
  Index shape[3], per_sample, begin, count;

  __device__ BinGrid(const ConvSlice& slice) {
    const Geometry& g = slice.geometry;
    for (int axis = 0; axis < 3; ++axis) shape[axis] = g.input[axis] + 1;
    per_sample = shape[0] * shape[1] * shape[2];
    begin = slice.begin / g.output_volume() * per_sample;
    count = ((slice.begin + slice.size - 1) / g.output_volume() + 1) * per_sample - begin;
  }

  __device__ Index get_bin(Index sample, const Point& point) const {
    for (int axis = 0; axis < 3; ++axis) sample = sample * shape[axis] + point.lower[axis] + 1;
    return sample;
  }
};

__device__ inline unsigned get_local_row(const ConvSlice& slice, Head head) {
  const Head base = slice.begin * slice.geometry.tap_count();
  return head > base ? head - base : 0;
}

// `heads` has shape (bins of the batch, offset groups) and must be zeroed before the first slice.
__device__ inline void bin_points(const ConvSlice& slice, const float* offsets, Head* heads,
                                  Node* nodes) {
  const Geometry& g = slice.geometry;
  const BinGrid bins(slice);
  const unsigned taps = g.tap_count(), groups = g.offset_groups;
  const Index step = Index{gridDim.x} * blockDim.x;
  for (Index n = Index{blockIdx.x} * blockDim.x + threadIdx.x; n < slice.point_count(); n += step) {
    const unsigned flat = n, tap = flat % taps, group = flat / taps % groups;
    const Index item = flat / taps / groups, row = item * taps + tap;
    const Index i = get_offset_index(g, slice.begin + item, group, tap);
    const Coord output = Coord::unravel(slice.begin + item, g.output);
    const Point point = Point::from_offset(g, output, Coord::unravel(tap, g.window), offsets + i);
    // An out-of-bounds point must still zero its columns, so it goes into an arbitrary bin.
    const bool outside = point.is_outside();
    const Index bin = outside ? bins.begin + row % bins.count : bins.get_bin(output.sample, point);
    const Head next = atomicExch(heads + bin * groups + group, slice.begin * taps + row + 1);
    nodes[group * slice.row_count() + row] = {
        {outside ? -1 : point.fraction[0], point.fraction[1], point.fraction[2]},
        get_local_row(slice, next)};
  }
}

// Atomically adds the slice's contribution to `dx` and `doffsets`, in nondeterministic order.
//
// `grad` holds the gradient of the columns and is overwritten with the columns, which the
// kernel gradient needs. If `Depthwise`, it is all of dy and is read-only, and the kernel gradient
// is added to `dkernel`, (kGradReplicas, taps, channels).
template <bool Depthwise, int V, class Int, class T>
__device__ void col2im(const ConvSlice& slice, const T* x, const T* kernel, const Head* heads,
                       const Node* nodes, T* grad, float* dx, float* doffsets, float* dkernel) {
  const Geometry& g = slice.geometry;
  const BinGrid bins(slice);
  const unsigned taps = g.tap_count(), channels = g.channels, group_size = g.channels / g.groups;
  for_each_task<V>(g, bins.count, [&](const LaneTask& task) {
    const Index bin = bins.begin + task.item;
    unsigned next =
        task.active ? get_local_row(slice, heads[bin * g.offset_groups + task.offset_group]) : 0;
    if (!__any_sync(kFullMask, next)) return;
    const bool nonempty = next;

    const Coord upper = Coord::unravel(bin, bins.shape);
    Point point{};
    for (int axis = 0; axis < 3; ++axis) point.lower[axis] = upper.index[axis] - 1;
    const Stencil<Int> stencil(g, point);
    const Index input = upper.sample * g.input_volume() * g.channels + task.channel;
    Fragment<V> values[8], dvalues[8];
    load_corners(g, stencil, x + input, values);

    const Node* const list = nodes + task.offset_group * slice.row_count();
    float* const group_doffsets = doffsets + get_offset_index(g, slice.begin, task.offset_group, 0);
    T* const base =
        grad + (Depthwise ? slice.begin * g.channels + task.channel : task.column_offset(slice));
    const auto get_row = [&](unsigned row) {
      return base + (Depthwise ? Index{row / taps} * channels : Index{row} * group_size);
    };
    // Software pipelining: the next node is loaded while the current one is processed.
    Node node{};
    Packed<T, V> next_grad{};
    const auto prefetch = [&] {
      if (next) node = list[next - 1], next_grad = Packed<T, V>::load(get_row(next - 1));
    };
    prefetch();
    do {
      const bool active = next;
      const unsigned row = next - 1, item = row / taps, tap = row % taps;
      const bool inside = active && node.fraction[0] >= 0;
      for (int axis = 0; axis < 3; ++axis) point.fraction[axis] = node.fraction[axis];
      Fragment<V> gradient = next_grad, column;
      next = active ? node.next : 0;
      prefetch();

      float dpos[3] = {};
      if (inside) {
        column = interpolate(point, values);
        if constexpr (Depthwise) {
          const Index weight = Index{tap} * channels + task.channel;
          (column * gradient)
              .atomic_add(dkernel + item % kGradReplicas * g.tap_count() * channels + weight);
          gradient = gradient * Packed<T, V>::load(kernel + weight);
        }
#pragma unroll
        for (int corner = 0; corner < 8; ++corner) {
          dvalues[corner].add_scaled(point.weight(corner), gradient);
          const float dot = gradient.dot(values[corner]);
          for (int axis = 0; axis < 3; ++axis) dpos[axis] += point.weight_grad(corner, axis) * dot;
        }
      }
      if (!Depthwise && active) column.store(get_row(row));
      for (int axis = 0; axis < 3; ++axis) dpos[axis] = task.reduce_sum(dpos[axis]);
      if (inside && task.lane == 0) {
        float* const dst = group_doffsets + get_offset_index(g, item, 0, tap);
        for (int axis = 0; axis < 3; ++axis) atomicAdd(dst + axis, dpos[axis]);
      }
    } while (__any_sync(kFullMask, next));

#pragma unroll
    for (int corner = 0; corner < 8; ++corner) {
      const Index voxel = stencil.voxel(corner);
      if (nonempty && voxel >= 0) dvalues[corner].atomic_add(dx + input + voxel * channels);
    }
  });
}

}  // namespace keras_gesture::cuda
