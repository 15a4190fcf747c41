// Register-tiled GEMM microkernels: one weight panel times a tile of indirect input rows.
#pragma once

#include "cpu/packing.h"

namespace keras_gesture::cpu {

// Rows of a register tile (MR). Position counts that are multiples of kMr waste no work.
constexpr Index kMr = 6;

constexpr Index get_tile_size(Index positions, Index max_size) {
  return round_up(get_chunk_size(positions, max_size), kMr);
}

struct IndirectionTile {
  const float* const* rows;  // [position][tap]
  Index positions, taps;
  Index first_channel;  // Channel that the row pointers address.
  const float* zero;    // Row of zeros that represents padding.
};

struct OutputTile {
  float* const* rows;        // [position]
  bool accumulate;           // Add to `rows` instead of overwriting them.
  const Epilogue* epilogue;  // Null except for the last block of taps.
  const float* y;            // Base of the tensor that contains `rows`; required with `epilogue`.
};

// outputs[position] = (or +=) sum over taps of row x weights[tap].
void igemm_ukernel(const Panel&, const float* packed, const IndirectionTile&, const OutputTile&,
                   PrefetchHint = {});

// packed[tap] += sum over positions of the outer product of row and dy. `dy` is (positions,
// filters); `scratch` holds kMaxColumns vectors per position.
void kernel_grad_ukernel(const Panel&, const IndirectionTile&, const float* dy, Index filters,
                         float* scratch, float* packed);

}  // namespace keras_gesture::cpu
