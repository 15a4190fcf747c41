// Grouped convolution: algorithm selection, and an indirection buffer that avoids an im2col copy.
#include <optional>

#include "cpu/conv_algorithms.h"

namespace keras_gesture::cpu {
namespace {

class ConvIndirection final : public IndirectionBuffer {
 public:
  ConvIndirection(Device& device, const Geometry& g, const ConvIndexMap& map, const float* data,
                  Index channels)
      : map_(map),
        grid_{map.time.size, map.height.size, map.width.size},
        data_(data),
        channels_(channels) {
    size = g.batch * grid_[0] * grid_[1] * grid_[2];
    zero = allocate_zeros(device, channels);
    map.for_each_tap(g, [&](Index tap, std::array<Index, 3> offsets) {
      taps.push_back(tap);
      offsets_.push_back(offsets);
    });
  }

  // Works row by row: along the width, one bounds check remains and the pointer stride is constant.
  void fill_pointers(Range positions, Range block, Range channels, const float** pointers,
                     float*) const override {
    const AxisMap& width = map_.width;
    for (Index p = positions.begin; p < positions.end;) {
      const Coord coord = Coord::unravel(p, grid_);
      const Index count = std::min(positions.end - p, width.size - coord.index[2]);
      for (Index tap = block.begin; tap < block.end; ++tap) {
        const Index row = map_.src_row_start(coord, offsets_[tap][0], offsets_[tap][1]);
        Index w = coord.index[2] * width.src_stride + offsets_[tap][2];
        const float** entry = pointers + (p - positions.begin) * block.size() + tap - block.begin;
        for (Index n = 0; n < count; ++n, w += width.src_stride, entry += block.size()) {
          const bool inside = row >= 0 && width.in_bounds(w);
          *entry = inside ? data_ + (row + w) * channels_ + channels.begin : zero;
        }
      }
      p += count;
    }
  }

  void fill_output_indices(Range positions, Index* indices) const override {
    if (map_.is_dst_contiguous()) return IndirectionBuffer::fill_output_indices(positions, indices);
    Coord coord = Coord::unravel(positions.begin, grid_);
    for (Index n = 0; n < positions.size(); ++n, coord.advance(grid_)) {
      indices[n] = map_.dst_index(coord);
    }
  }

 private:
  const ConvIndexMap& map_;
  Index grid_[3];
  std::vector<std::array<Index, 3>> offsets_;
  const float* data_;
  Index channels_;
};

}  // namespace

void conv(Device& device, const Geometry& g, const float* x, const float* kernel, float* y,
          const Epilogue* epilogue) {
  const ConvIndexMap map = ConvIndexMap::forward(g);
  if (try_dwconv(device, g, map, x, kernel, false, y, epilogue)) return;
  if (try_winograd_conv(device, g, x, kernel, false, y, epilogue)) return;
  if (try_stem_conv(device, g, x, kernel, y, epilogue)) return;
  IndirectGemm(device, g, kernel, false)
      .convolve(ConvIndirection(device, g, map, x, g.channels), y, epilogue);
}

void conv_input_grad(Device& device, const Geometry& g, const float* kernel, const float* dy,
                     float* dx) {
  if (try_winograd_conv(device, g, dy, kernel, true, dx)) return;
  std::optional<IndirectGemm> igemm;
  Index phases[3];
  for (int a = 0; a < 3; ++a) phases[a] = std::min(g.stride[a], g.input[a]);
  for (Coord phase{}; phase.sample == 0; phase.advance(phases)) {
    const ConvIndexMap map = ConvIndexMap::backward(g, phase.index);
    if (try_dwconv(device, g, map, dy, kernel, true, dx)) continue;
    if (!igemm) igemm.emplace(device, g, kernel, true);
    igemm->convolve(ConvIndirection(device, g, map, dy, g.filters), dx);
  }
}

void conv_kernel_grad(Device& device, const Geometry& g, const float* x, const float* dy,
                      float* dkernel) {
  if (try_dwconv_kernel_grad(device, g, x, dy, dkernel)) return;
  if (try_winograd_kernel_grad(device, g, x, dy, dkernel)) return;
  if (try_stem_kernel_grad(device, g, x, dy, dkernel)) return;
  const ConvIndexMap map = ConvIndexMap::forward(g);
  const ConvIndirection rows(device, g, map, x, g.channels);
  if (try_gemm_kernel_grad(device, g, rows, dy, dkernel)) return;
  igemm_kernel_grad(device, g, rows, dy, dkernel);
}

}  // namespace keras_gesture::cpu
