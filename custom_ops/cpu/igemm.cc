// Indirect GEMM drivers: cache blocking, weight packing and task partitioning.
#include "cpu/igemm.h"

#include "cpu/gemm_microkernel.h"
#include "cpu/split_k.h"

namespace keras_gesture::cpu {
namespace {

// Cache budgets, in floats. One worker's input rows and one weight panel fit a 1 MB L2 cache.
constexpr Index kRowFloats = 128 << 10, kPanelFloats = 32 << 10;
constexpr Index kPrepackFloats = 1 << 20, kGradientFloats = 256 << 10;

constexpr Index kSmallTile = 96;  // Used when there is no packing cost to amortize.
constexpr Index kMaxTapBlock = 32;

// Taps per block: at most `limit`, and few enough that materialized rows fit kRowFloats.
Index get_block_size(const IndirectionBuffer& rows, Index limit, Index tile, Index channels) {
  if (rows.uses_scratch) limit = std::clamp<Index>(kRowFloats / (tile * channels), 1, limit);
  return get_chunk_size(rows.taps.size(), limit);
}

Index get_scratch_size(const IndirectionBuffer& rows, Index tile, Index block, Index channels) {
  return rows.uses_scratch ? tile * block * (round_up(channels, kLanes) + 16) : 0;
}

Index get_max_block(const PanelLayout& panels, Index taps) {
  return std::clamp<Index>(kPanelFloats / panels.tap_stride(), 1, std::min(taps, kMaxTapBlock));
}

}  // namespace

IndirectGemm::IndirectGemm(Device& device, const Geometry& g, const float* kernel, bool transposed)
    : device_(device),
      kernel_(kernel),
      panels_(g, transposed),
      in_channels_(transposed ? g.filters : g.channels),
      out_channels_(transposed ? g.channels : g.filters),
      tap_count_(g.tap_count()),
      tap_block_(get_max_block(panels_, tap_count_)),
      pack_buffer_(device, tap_block_ * panels_.tap_stride()) {
  const Index stride = tap_count_ * panels_.tap_stride();
  // A kernel larger than the cache is reloaded from memory for each tile, prepacked or not.
  const Index size = panels_.size() * stride, tiles = size > kRowFloats ? 3 : 1;
  if (size > kPrepackFloats || g.position_count() <= tiles * kMaxTile) return;
  packed_ = device.allocate(size);
  parallel_for(device, panels_.size(), [&](Index n, int) {
    for (Index tap = 0; tap < tap_count_; ++tap) {
      panels_.pack(panels_[n], kernel, tap, packed_ + n * stride + tap * panels_[n].tap_stride());
    }
  });
}

const float* IndirectGemm::get_weights(Index n, const Index* taps, Index count, int worker) const {
  const Index tap_stride = panels_[n].tap_stride();
  const float* prepacked = packed_ ? packed_ + n * tap_count_ * panels_.tap_stride() : nullptr;
  const auto has_gap = [](Index a, Index b) { return b != a + 1; };
  if (prepacked && count && std::adjacent_find(taps, taps + count, has_gap) == taps + count) {
    return prepacked + taps[0] * tap_stride;
  }
  for (Index t = 0; t < count; ++t) {
    float* dst = pack_buffer_[worker] + t * tap_stride;
    if (prepacked) {
      std::copy_n(prepacked + taps[t] * tap_stride, tap_stride, dst);
    } else {
      panels_.pack(panels_[n], kernel_, taps[t], dst);
    }
  }
  return pack_buffer_[worker];
}

void IndirectGemm::convolve(const IndirectionBuffer& rows, float* y,
                            const Epilogue* epilogue) const {
  const Range all_taps{0, static_cast<Index>(rows.taps.size())};
  const Index tile = get_tile_size(rows.size, packed_ ? kSmallTile : kMaxTile);
  const Index block = get_block_size(rows, tap_block_, tile, in_channels_);
  const Index tiles = ceil_div(rows.size, tile);
  const Index blocks = std::max<Index>(ceil_div(all_taps.size(), block), 1);  // 0 taps: zero-fill.
  const Index slices = get_split_count(device_, tiles, panels_.size());
  const WorkerScratch scratch(device_, get_scratch_size(rows, tile, block, in_channels_));

  parallel_for(device_, tiles * slices, [&](Index task, int worker) {
    const Range positions = Range{0, rows.size}.chunk(task / slices, tile);
    const Range slice = Range{0, panels_.size()}.split(task % slices, slices);
    const Range channels = panels_.input_channels(slice);
    Index indices[kMaxTile];
    float* outputs[kMaxTile];
    rows.fill_output_indices(positions, indices);
    for (Index p = 0; p < positions.size(); ++p) outputs[p] = y + indices[p] * out_channels_;

    const float* pointers[kMaxTile * kMaxTapBlock];
    for (Index b = 0; b < blocks; ++b) {
      const Range taps = all_taps.chunk(b, block);
      rows.fill_pointers(positions, taps, channels, pointers, scratch[worker]);
      const IndirectionTile lhs{pointers, positions.size(), taps.size(), channels.begin, rows.zero};
      for (Index n = slice.begin; n < slice.end; ++n) {
        const float* packed = get_weights(n, rows.taps.data() + taps.begin, taps.size(), worker);
        const bool has_next = !packed_ && taps.size() == 1 && n + 1 < slice.end;
        igemm_ukernel(
            panels_[n], packed, lhs, {outputs, b > 0, b == blocks - 1 ? epilogue : nullptr, y},
            has_next ? panels_.get_prefetch(panels_[n + 1], kernel_, rows.taps[taps.begin])
                     : PrefetchHint{});
      }
    }
  });
}

void IndirectGemm::multiply_per_tap(const float* x, Index positions, Range taps, float* y) const {
  const Index tile = get_tile_size(positions, kMaxTile), tiles = ceil_div(positions, tile);
  const Index slices = get_split_count(device_, tiles * taps.size(), panels_.size());
  parallel_for(device_, tiles * taps.size() * slices, [&](Index task, int worker) {
    const Range slice = Range{0, panels_.size()}.split(task % slices, slices);
    const Index t = task / slices % taps.size(), tap = taps.begin + t;
    const Range range = Range{0, positions}.chunk(task / slices / taps.size(), tile);
    const float* inputs[kMaxTile];
    float* outputs[kMaxTile];
    for (Index p = range.begin; p < range.end; ++p) {
      inputs[p - range.begin] = x + p * in_channels_;
      outputs[p - range.begin] = y + (p * taps.size() + t) * get_row_stride(out_channels_);
    }
    const IndirectionTile lhs{inputs, range.size(), 1, 0, nullptr};
    for (Index n = slice.begin; n < slice.end; ++n) {
      igemm_ukernel(panels_[n], get_weights(n, &tap, 1, worker), lhs,
                    {outputs, false, nullptr, nullptr});
    }
  });
}

// Each task reduces one block of taps and one slice of panels over one split of the positions.
void igemm_kernel_grad(Device& device, const Geometry& g, const IndirectionBuffer& rows,
                       const float* dy, float* dkernel) {
  const PanelLayout panels(g, false);
  const SplitKBuffers partials(device, g, dkernel);
  const Index tile = get_tile_size(rows.size, panels[0].diagonals ? kSmallTile : kMaxTile);
  const Index block = get_block_size(rows, get_max_block(panels, g.tap_count()), tile, g.channels);
  const Index blocks = ceil_div(g.tap_count(), block), panel_size = block * panels.tap_stride();
  const Index nc_tiles = ceil_div(panels.size(), std::max<Index>(kGradientFloats / panel_size, 1));
  const Index slices = nc_tiles * get_split_count(device, partials.size() * blocks * nc_tiles,
                                                  panels.size() / nc_tiles);
  const WorkerScratch sums(device, ceil_div(panels.size(), slices) * panel_size);
  const WorkerScratch scratch(device, get_scratch_size(rows, tile, block, g.channels));
  const WorkerScratch packed_dy(device, tile * kMaxNr);

  parallel_for(device, partials.size() * blocks * slices, [&](Index task, int worker) {
    const Range slice = Range{0, panels.size()}.split(task % slices, slices);
    const Range taps = Range{0, g.tap_count()}.chunk(task / slices % blocks, block);
    const Index split = task / slices / blocks;
    const Range owned = Range{0, rows.size}.split(split, partials.size());
    const Range channels = panels.input_channels(slice);
    const auto get_sums = [&](Index n) { return sums[worker] + (n - slice.begin) * panel_size; };
    std::fill(get_sums(slice.begin), get_sums(slice.end), 0.0f);

    const float* pointers[kMaxTile * kMaxTapBlock];
    for (Index t = 0; t < ceil_div(owned.size(), tile); ++t) {
      const Range positions = owned.chunk(t, tile);
      rows.fill_pointers(positions, taps, channels, pointers, scratch[worker]);
      const IndirectionTile lhs{pointers, positions.size(), taps.size(), channels.begin, rows.zero};
      for (Index n = slice.begin; n < slice.end; ++n) {
        kernel_grad_ukernel(panels[n], lhs, dy + positions.begin * g.filters, g.filters,
                            packed_dy[worker], get_sums(n));
      }
    }
    for (Index n = slice.begin; n < slice.end; ++n) {
      for (Index t = 0; t < taps.size(); ++t) {
        panels.unpack(panels[n], get_sums(n) + t * panels[n].tap_stride(), taps.begin + t,
                      partials[split]);
      }
    }
  });
  partials.reduce();
}

}  // namespace keras_gesture::cpu
