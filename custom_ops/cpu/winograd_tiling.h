// Tiling and cost model for Winograd convolution.
//
// A tile is a square of outputs in one frame. Tiles are ordered with time innermost, so a tile's
// temporal taps are consecutive GEMM rows. A strided convolution is decomposed into stride^2
// unit-stride phases (polyphase decomposition), which are treated as additional channels.
#pragma once

#include "cpu/diagonal_packing.h"
#include "cpu/gemm_microkernel.h"
#include "cpu/winograd_transforms.h"

namespace keras_gesture::cpu {

constexpr int kGemmCount = kPoints * kPoints;

// Larger blocks or GEMM depths are no faster and need more scratch.
constexpr Index kMaxBlockTiles = 96, kTargetDepth = 96, kMaxDepth = 128;

// Offsets, in floats, of a 6x6 tile's pixels within a frame; negative if out of bounds.
struct TileOffsets {
  Index offsets[kPoints][kPoints];

  TileOffsets(const Index (&shape)[3], Index channels, Index top, Index left, Index step) {
    for (Index row = 0, h = top; row < kPoints; ++row, h += step) {
      for (Index column = 0, w = left; column < kPoints; ++column, w += step) {
        const bool inside = h >= 0 && h < shape[1] && w >= 0 && w < shape[2];
        offsets[row][column] = inside ? (h * shape[2] + w) * channels : -1;
      }
    }
  }
};

// The tiles of a block that are at the same spatial location in consecutive frames.
struct TileSequence {
  Index sample, top, left;  // Output coordinates.
  Range frames;
  Index first_tile, first_row;  // Indices among the block's tiles and its transformed input rows.
};

struct WinogradTiling {
  const Geometry g;
  const Index stride = g.stride[1], phases = stride * stride;
  const Index phase_taps = ceil_div(g.window[1], stride);           // Per spatial axis.
  const Index size = std::max<Index>(kPoints + 1 - phase_taps, 1);  // Output tile size.
  const Index grid[3] = {ceil_div(g.output[1], size), ceil_div(g.output[2], size), g.output[0]};
  const Index tile_count = g.batch * grid[0] * grid[1] * grid[2];
  const Index block_size = get_tile_size(tile_count, kMaxBlockTiles);
  const Index blocks = ceil_div(tile_count, block_size);
  // Input channels are processed in chunks of `chunk_size`; `depth` is the resulting GEMM K.
  const Index chunk_size =
      std::min(g.channels, round_up(ceil_div(kTargetDepth, g.window[0] * phases), kLanes));
  const Index chunks = ceil_div(g.channels, chunk_size), depth = g.window[0] * phases * chunk_size;

  Range block(Index n) const { return Range{0, tile_count}.chunk(n, block_size); }
  Range channels(Index n) const { return Range{0, g.channels}.chunk(n, chunk_size); }
  Index get_row_count(Index frames) const { return (frames - 1) * g.stride[0] + g.window[0]; }
  Index max_rows() const {
    const Index sequences = std::min(block_size, ceil_div(block_size - 1, g.output[0]) + 1);
    return block_size * g.stride[0] + sequences * std::max<Index>(g.window[0] - g.stride[0], 0);
  }

  template <class Visit>
  void for_each_sequence(Range block, const Visit& visit) const {
    for (Index n = block.begin, row = 0; n < block.end;) {
      const Coord coord = Coord::unravel(n, grid);
      const Range frames{coord.index[2], std::min(grid[2], coord.index[2] + block.end - n)};
      visit(TileSequence{coord.sample, coord.index[0] * size, coord.index[1] * size, frames,
                         n - block.begin, row});
      n += frames.size(), row += get_row_count(frames.size());
    }
  }

  bool is_supported() const {
    return g.groups == 1 && !has_narrow_groups(g) && g.window[1] == g.window[2] &&
           g.stride[1] == g.stride[2] && g.dilation[0] * g.dilation[1] * g.dilation[2] == 1 &&
           (phase_taps == 3 || phase_taps == 4) && g.stride[0] <= g.window[0] && depth <= kMaxDepth;
  }

  // Compares Winograd with direct convolution, in multiplies per channel and vector of filters.
  // Transforming one vector at one point costs about kTransformCost multiplies.
  bool is_profitable() const {
    constexpr double kTransformCost = 14;
    double taps = 0;  // Temporal taps, without those in the padding, which igemm skips.
    for (Index t = 0; t < g.output[0]; ++t) {
      const Index first = t * g.stride[0] - g.pad[0];
      taps += std::max<Index>((Range{first, first + g.window[0]} & Range{0, g.input[0]}).size(), 0);
    }
    const double direct = taps * g.batch * g.output[1] * g.output[2] * g.window[1] * g.window[2];
    const double cols = std::min<Index>(ceil_div(g.filters, kLanes), kMaxColumns);
    const double inputs = 1.0 * max_rows() * phases / (std::min<Index>(chunk_size, kLanes) * cols);
    const double weights = g.window[0] * phases, outputs = 1.0 * block_size / g.channels;
    const double gemm_cost = block_size * weights + kTransformCost * (inputs + weights + outputs);
    return 1.2 * blocks * kGemmCount * gemm_cost < direct;
  }
};

}  // namespace keras_gesture::cpu
