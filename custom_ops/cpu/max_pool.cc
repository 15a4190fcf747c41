// Max pooling and its gradient, without a padded copy of the input. NaN propagates.
#include <cmath>

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace keras_gesture::cpu {
namespace {

// The input window of one output, clipped to the input bounds.
struct PoolWindow {
  Range ranges[3];

  KG_FORCE_INLINE PoolWindow(const Geometry& g, const Coord& output) {
    KG_UNROLL for (int a = 0; a < 3; ++a) {
      const Index start = output.index[a] * g.stride[a] - g.pad[a];
      ranges[a] = Range{start, start + g.window[a]} & Range{0, g.input[a]};
    }
  }

  KG_FORCE_INLINE Vec initial_max(const Geometry& g, bool zero_padded) const {
    const bool is_interior = ranges[0].size() == g.window[0] && ranges[1].size() == g.window[1] &&
                             ranges[2].size() == g.window[2];
    return splat(zero_padded && !is_interior ? 0.0f : -INFINITY);
  }

  // Calls visit(voxel index within the sample).
  template <class Visit>
  KG_FORCE_INLINE void for_each_voxel(const Geometry& g, const Visit& visit) const {
    for (Index t = ranges[0].begin; t < ranges[0].end; ++t) {
      for (Index h = ranges[1].begin; h < ranges[1].end; ++h) {
        const Index row = (t * g.input[1] + h) * g.input[2];
        for (Index w = ranges[2].begin; w < ranges[2].end; ++w) visit(row + w);
      }
    }
  }
};

constexpr int kUnroll = 4;

// Calls visit(for_each), where for_each(f) calls f(n, channel, lanes) for up to kUnroll vectors.
// They share one traversal of the window and form independent dependency chains.
template <class Visit>
KG_FORCE_INLINE void for_each_unrolled(Range channels, const Visit& visit) {
  Index c = channels.begin;
  for (; c + kUnroll * kLanes <= channels.end; c += kUnroll * kLanes) {
    visit([c](const auto& f) {
      KG_UNROLL for (int n = 0; n < kUnroll; ++n) f(n, c + n * kLanes, NoMask{});
    });
  }
  for (; c + kLanes < channels.end; c += 2 * kLanes) {
    const LaneMask last(channels.end - c - kLanes);
    visit([c, last](const auto& f) { f(0, c, NoMask{}), f(1, c + kLanes, last); });
  }
  if (c < channels.end)
    visit([c, last = LaneMask(channels.end - c)](const auto& f) { f(0, c, last); });
}

KG_FORCE_INLINE Vec max_or_nan(Vec acc, Vec value) {
  acc = value > acc ? value : acc;
  return value != value ? value : acc;
}

// Separable pooling of one output row: reduces over time and height, then over width.
void pool_row(const Geometry g, Index row, bool zero_padded, const float* x, float* y,
              float* row_max) {
  Coord output = Coord::unravel(row * g.output[2], g.output);
  PoolWindow rows(g, output);
  rows.ranges[2] = {0, 1};
  const float* sample = x + output.sample * g.input_volume() * g.channels;
  for_each_unrolled({0, g.input[2] * g.channels}, [&](const auto& for_each) {
    Vec acc[kUnroll];
    for_each([&](int n, Index, auto) { acc[n] = splat(-INFINITY); });
    rows.for_each_voxel(g, [&](Index voxel) {
      for_each([&](int n, Index i, auto lanes) {
        acc[n] = max_or_nan(acc[n], lanes.load(sample + voxel * g.channels + i));
      });
    });
    for_each([&](int n, Index i, auto lanes) { lanes.store(row_max + i, acc[n]); });
  });
  for (y += row * g.output[2] * g.channels; output.index[2] < g.output[2];
       ++output.index[2], y += g.channels) {
    const PoolWindow window(g, output);
    for_each_vector(g.channels, [&](Index c, auto lanes) {
      Vec acc = window.initial_max(g, zero_padded);
      for (Index w = window.ranges[2].begin; w < window.ranges[2].end; ++w) {
        acc = max_or_nan(acc, lanes.load(row_max + w * g.channels + c));
      }
      lanes.store(y + c, acc);
    });
  }
}

void pool_with_argmax(const Geometry g, Range range, bool zero_padded, const float* x, float* y,
                      int* argmax_indices) {
  Coord output = Coord::unravel(range.begin, g.output);
  for (Index p = range.begin; p < range.end; ++p, output.advance(g.output)) {
    const PoolWindow window(g, output);
    const float* sample = x + output.sample * g.input_volume() * g.channels;
    for_each_unrolled({0, g.channels}, [&](const auto& for_each) {
      Vec acc[kUnroll];
      IntVec argmax[kUnroll];
      for_each([&](int n, Index, auto) {
        acc[n] = window.initial_max(g, zero_padded), argmax[n] = ~IntVec{};
      });
      window.for_each_voxel(g, [&](Index voxel) {
        for_each([&](int n, Index c, auto lanes) {
          const Vec value = lanes.load(sample + voxel * g.channels + c);
          argmax[n] = value > acc[n] ? IntVec{} + static_cast<int>(voxel) : argmax[n];
          acc[n] = max_or_nan(acc[n], value);
        });
      });
      for_each([&](int n, Index c, auto lanes) {
        lanes.store(y + p * g.channels + c, acc[n]);
        lanes.store(reinterpret_cast<float*>(argmax_indices + p * g.channels + c), (Vec)argmax[n]);
      });
    });
  }
}

}  // namespace

void max_pool(Device& device, const Geometry& g, bool zero_padded, const float* x, float* y,
              int* argmax_indices) {
  if (argmax_indices) {
    return parallel_for_rows(device, g.position_count(), g.tap_count() * g.channels, [&](Range r) {
      pool_with_argmax(g, r, zero_padded, x, y, argmax_indices);
    });
  }
  const WorkerScratch row_max(device, g.input[2] * g.channels);
  parallel_for(device, g.position_count() / g.output[2], [&](Index task, int worker) {
    // Time is innermost, so threads partition a sample by rows, as in stem_conv.cc.
    const Coord coord = Coord::unravel(task, {1, g.output[1], g.output[0]});
    const Index row = (coord.sample * g.output[0] + coord.index[2]) * g.output[1] + coord.index[1];
    pool_row(g, row, zero_padded, x, y, row_max[worker]);
  });
}

// Windows overlap, so to avoid write conflicts each task owns a channel range of a whole sample.
void max_pool_grad(Device& device, const Geometry& g, const int* argmax_indices, const float* dy,
                   float* dx) {
  const Index voxels = g.input_volume(), stride = g.channels;
  parallel_for_rows(device, g.batch * voxels, stride,
                    [&](Range r) { std::fill(dx + r.begin * stride, dx + r.end * stride, 0.0f); });
  const Range cache_lines{0, ceil_div(stride, 16)};
  const Index splits = get_split_count(device, g.batch, cache_lines.size());
  parallel_for(device, g.batch * splits, [=](Index task, int) {
    const Range range = cache_lines.split(task % splits, splits);
    const Range channels = Range{range.begin * 16, range.end * 16} & Range{0, stride};
    const Range outputs = Range{0, g.position_count()}.split(task / splits, g.batch);
    float* sample = dx + task / splits * voxels * stride;
    for (Index i = outputs.begin * stride; i < outputs.end * stride; i += stride) {
      for (Index c = channels.begin; c < channels.end; ++c) {
        const Index voxel = argmax_indices[i + c];
        if (voxel >= 0 && voxel < voxels) sample[voxel * stride + c] += dy[i + c];
      }
    }
  });
}

}  // namespace keras_gesture::cpu
