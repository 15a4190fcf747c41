// Deformable convolution via igemm, with input rows interpolated tile by tile (no full im2col).
#include <numeric>

#include "cpu/igemm.h"
#include "sampling.h"

namespace keras_gesture::cpu {
namespace {

constexpr Index kChunkFloats = 512 << 10;  // Limit on buffered row gradients.

// The sampling location of one (position, tap, offset group).
struct TapSample {
  Index entry;   // Flat [position][tap] index relative to the iterated ranges.
  Index offset;  // Index into the offsets tensor.
  Index sample;
  Range channels;
  Stencil<Index> stencil;
};

class DeformIndirection final : public IndirectionBuffer {
 public:
  DeformIndirection(Device& device, const Geometry& g, const float* x, const float* offsets)
      : g_(g), x_(x), offsets_(offsets) {
    size = g.position_count();
    taps.resize(g.tap_count());
    std::iota(taps.begin(), taps.end(), Index{0});
    uses_scratch = true;
    zero = allocate_zeros(device, g.channels);
  }

  void fill_pointers(Range range, Range block, Range channels, const float** pointers,
                     float* scratch) const override {
    const Index stride = get_row_stride(channels.size());
    for_each_sample(range, block, channels, [&](const TapSample& tap) {
      float* row = scratch + tap.entry * stride;
      const bool skip = g_.offset_groups == 1 && tap.stencil.is_outside();
      pointers[tap.entry] = skip ? zero : row;
      if (!skip) interpolate(tap, row + tap.channels.begin - channels.begin);
    });
  }

  // Scatter-adds each row's gradient to its eight corner voxels.
  void scatter(Range range, Range block, Range channels, const float* drows, float* dx) const {
    const Index stride = get_row_stride(g_.channels);
    for_each_sample(range, block, channels, [&](const TapSample& tap) {
      const float* drow = drows + tap.entry * stride + tap.channels.begin;
      KG_UNROLL for (int corner = 0; corner < 8; ++corner) {
        const float weight = tap.stencil.weight(corner);
        if (tap.stencil.voxel(corner) < 0 || weight == 0) continue;
        float* dst = dx + get_corner_offset(tap, corner);
        for_each_vector(tap.channels.size(), [&](Index i, auto lanes) {
          lanes.store(dst + i, lanes.load(dst + i) + weight * lanes.load(drow + i));
        });
      }
    });
  }

  void compute_offset_grad(Range range, Range block, const float* drows, float* doffsets) const {
    const Index stride = get_row_stride(g_.channels);
    for_each_sample(range, block, {0, g_.channels}, [&](const TapSample& tap) {
      const float* drow = drows + tap.entry * stride + tap.channels.begin;
      const float* src[8];
      get_corner_rows(tap, src);
      Vec dots[8] = {};
      for_each_vector(tap.channels.size(), [&](Index i, auto lanes) {
        const Vec gradient = lanes.load(drow + i);
        KG_UNROLL for (int n = 0; n < 8; ++n) dots[n] += gradient * lanes.load(src[n] + i);
      });
      KG_UNROLL for (int axis = 0; axis < 3; ++axis) {
        Vec sum{};
        KG_UNROLL for (int n = 0; n < 8; ++n) sum += tap.stencil.weight_grad(n, axis) * dots[n];
        doffsets[tap.offset + axis] = reduce_sum(sum);
      }
    });
  }

 private:
  template <class Visit>
  KG_FORCE_INLINE void for_each_sample(Range range, Range block, Range channels,
                                       const Visit& visit) const {
    const Index width = g_.channels / g_.offset_groups;
    const Range groups{channels.begin / width, ceil_div(channels.end, width)};
    const Coord first_tap = Coord::unravel(block.begin, g_.window);
    Coord output = Coord::unravel(range.begin, g_.output);
    Index entry = 0;
    for (Index p = range.begin; p < range.end; ++p, output.advance(g_.output)) {
      Coord tap = first_tap;
      for (Index n = block.begin; n < block.end; ++n, ++entry, tap.advance(g_.window)) {
        for (Index group = groups.begin; group < groups.end; ++group) {
          const Index offset = get_offset_index(g_, p, group, n);
          visit(TapSample{
              entry, offset, output.sample, channels & Range{group * width, (group + 1) * width},
              Stencil<Index>(g_, Point::from_offset(g_, output, tap, offsets_ + offset))});
        }
      }
    }
  }

  KG_FORCE_INLINE Index get_corner_offset(const TapSample& tap, int corner) const {
    const Index voxel = tap.sample * g_.input_volume() + tap.stencil.voxel(corner);
    return voxel * g_.channels + tap.channels.begin;
  }

  KG_FORCE_INLINE void get_corner_rows(const TapSample& tap, const float* (&src)[8]) const {
    KG_UNROLL for (int n = 0; n < 8; ++n) {
      src[n] = tap.stencil.voxel(n) < 0 ? zero : x_ + get_corner_offset(tap, n);
    }
  }

  KG_FORCE_INLINE void interpolate(const TapSample& tap, float* row) const {
    const float* src[8];
    Vec weights[8];
    get_corner_rows(tap, src);
    KG_UNROLL for (int n = 0; n < 8; ++n) weights[n] = splat(tap.stencil.weight(n));
    for_each_vector(tap.channels.size(), [&](Index i, auto lanes) {
      Vec sum{};
      KG_UNROLL for (int n = 0; n < 8; ++n) sum += weights[n] * lanes.load(src[n] + i);
      lanes.store(row + i, sum);
    });
  }

  const Geometry g_;
  const float* x_;
  const float* offsets_;
};

// Backpropagates one chunk of row gradients to x and the offsets. Each scatter task owns a channel
// range of one sample, so writes never conflict and no atomics are needed.
void col2im(Device& device, const Geometry& g, const DeformIndirection& rows, Range chunk,
            Range block, const float* drows, float* dx, float* doffsets) {
  const Index volume = g.output_volume(), cache_lines = ceil_div(g.channels, 16);
  const Range samples{chunk.begin / volume, ceil_div(chunk.end, volume)};
  const Index slices = std::min(cache_lines, ceil_div(device.thread_count(), samples.size()));
  const Index scatters = samples.size() * slices, splits = ceil_div(chunk.size(), 32);
  const auto get_drows = [&](Range range) {
    return drows + (range.begin - chunk.begin) * block.size() * get_row_stride(g.channels);
  };
  parallel_for(device, scatters + splits, [&](Index task, int) {
    if (task >= scatters) {
      const Range range = chunk.split(task - scatters, splits);
      return rows.compute_offset_grad(range, block, get_drows(range), doffsets);
    }
    const Range range =
        chunk & Range{0, g.position_count()}.chunk(samples.begin + task / slices, volume);
    const Range slice = Range{0, cache_lines}.split(task % slices, slices);
    const Range channels{slice.begin * 16, std::min(slice.end * 16, g.channels)};
    rows.scatter(range, block, channels, get_drows(range), dx);
  });
}

}  // namespace

void deform_conv(Device& device, const Geometry& g, const float* x, const float* offsets,
                 const float* kernel, float* y) {
  IndirectGemm(device, g, kernel, false).convolve(DeformIndirection(device, g, x, offsets), y);
}

void deform_conv_input_grad(Device& device, const Geometry& g, const float* x, const float* offsets,
                            const float* kernel, const float* dy, float* dx, float* doffsets) {
  const Range elements{0, g.batch * g.input_volume() * g.channels};
  parallel_for(device, ceil_div(elements.size(), kChunkFloats), [&](Index task, int) {
    const Range range = elements.chunk(task, kChunkFloats);
    std::fill(dx + range.begin, dx + range.end, 0.0f);
  });

  const DeformIndirection rows(device, g, x, offsets);
  const IndirectGemm igemm(device, g, kernel, true);
  const Index stride = get_row_stride(g.channels);
  const Index step = std::max(kMaxTile, kChunkFloats / (g.tap_count() * stride));
  const Index tap_block = std::clamp<Index>(kChunkFloats / (step * stride), 1, g.tap_count());
  float* drows = device.allocate(step * tap_block * stride);
  for (Index c = 0; c < ceil_div(g.position_count(), step); ++c) {
    const Range chunk = Range{0, g.position_count()}.chunk(c, step);
    for (Index r = 0; r < ceil_div(g.tap_count(), tap_block); ++r) {
      const Range block = Range{0, g.tap_count()}.chunk(r, tap_block);
      igemm.multiply_per_tap(dy + chunk.begin * g.filters, chunk.size(), block, drows);
      col2im(device, g, rows, chunk, block, drows, dx, doffsets);
    }
  }
}

void deform_conv_kernel_grad(Device& device, const Geometry& g, const float* x,
                             const float* offsets, const float* dy, float* dkernel) {
  igemm_kernel_grad(device, g, DeformIndirection(device, g, x, offsets), dy, dkernel);
}

}  // namespace keras_gesture::cpu
