// Indirect GEMM (Dukhan, 2019): cache-blocked, multithreaded convolution and its gradients.
//
// Regular and deformable convolution differ only in the input row (channel vector) that each
// (position, tap) reads, so each implements IndirectionBuffer and shares the rest.
#pragma once

#include <vector>

#include "cpu/packing.h"

namespace keras_gesture::cpu {

// Maximum output positions per cache tile.
constexpr Index kMaxTile = 264;

// Stride of scratch rows, in floats. The padding avoids cache set conflicts between wide rows.
inline Index get_row_stride(Index channels) {
  return round_up(channels, kLanes) + (channels % 128 == 0 ? 16 : 0);
}

class IndirectionBuffer {
 public:
  Index size = 0;             // Number of output positions.
  std::vector<Index> taps;    // Indices of the participating kernel taps.
  bool uses_scratch = false;  // Whether fill_pointers materializes rows in `scratch`.
  const float* zero = nullptr;

  // Sets pointers[position][tap] to the input row at channels.begin, or to `zero` for padding.
  virtual void fill_pointers(Range positions, Range taps, Range channels, const float** pointers,
                             float* scratch) const = 0;
  // Writes the output voxel index of each position.
  virtual void fill_output_indices(Range positions, Index* indices) const {
    for (Index n = 0; n < positions.size(); ++n) indices[n] = positions.begin + n;
  }

 protected:
  ~IndirectionBuffer() = default;
};

class IndirectGemm {
 public:
  // `transposed` multiplies from filters to channels (the input gradient).
  IndirectGemm(Device&, const Geometry&, const float* kernel, bool transposed);

  // y[position] = sum over taps of row x weights[tap].
  void convolve(const IndirectionBuffer&, float* y, const Epilogue* = nullptr) const;
  // y[position][tap] = x[position] x weights[tap]; rows are get_row_stride() floats apart.
  void multiply_per_tap(const float* x, Index positions, Range taps, float* y) const;

 private:
  const float* get_weights(Index panel, const Index* taps, Index count, int worker) const;

  Device& device_;
  const float* kernel_;
  const PanelLayout panels_;
  const Index in_channels_, out_channels_, tap_count_;
  const Index tap_block_;  // Taps per microkernel call.
  const WorkerScratch pack_buffer_;
  float* packed_ = nullptr;  // [panel][tap]; null unless the whole kernel is prepacked.
};

// dkernel[tap] = sum over positions of the outer product of row and dy.
void igemm_kernel_grad(Device&, const Geometry&, const IndirectionBuffer&, const float* dy,
                       float* dkernel);

}  // namespace keras_gesture::cpu
