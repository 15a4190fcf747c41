// Weight packing: partitions a grouped GEMM's output channels into register-sized panels.
//
// A panel is up to four SIMD vectors (`columns`) wide. Its weights are packed as
// [tap][depth][column][lane], in one of two layouts:
// Broadcast: standard GEMM. Lanes are output channels of one group; `depth` (K) indexes the
//   group's input channels, each broadcast to all lanes.
// Diagonal: for narrow groups (see diagonal_packing.h). The input vector is not broadcast. Each
//   diagonal has its own accumulator, which is permuted once, after the last tap. `diagonals`
//   diagonals occupy adjacent columns, and `depth` indexes the remaining sets of diagonals.
#pragma once

#include <vector>

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace keras_gesture::cpu {

constexpr int kMaxColumns = 4;
constexpr Index kMaxNr = kMaxColumns * kLanes;

struct Panel {
  Range in, out;  // Input and output channel ranges.
  Index depth;
  int columns;
  int diagonals;  // 0 for the broadcast layout.

  Index tap_stride() const { return depth * columns * kLanes; }
};

// Memory that the microkernel prefetches incrementally: `rows` rows of kMaxNr floats.
struct PrefetchHint {
  const float* data = nullptr;
  Index stride = 0, rows = 0;
};

class PanelLayout {
 public:
  // `transposed` selects the GEMM from filters to channels (the input gradient).
  PanelLayout(const Geometry& g, bool transposed);

  Index size() const { return static_cast<Index>(panels_.size()); }
  const Panel& operator[](Index n) const { return panels_[n]; }
  Range input_channels(Range panels) const {
    return {panels_[panels.begin].in.begin, panels_[panels.end - 1].in.end};
  }
  // Maximum over all panels.
  Index tap_stride() const { return tap_stride_; }

  // Convert one tap's weights between the kernel layout and the packed layout.
  void pack(const Panel&, const float* kernel, Index tap, float* packed) const;
  void unpack(const Panel&, const float* packed, Index tap, float* kernel) const;
  // The memory that `pack` will read; empty unless the kernel is ungrouped.
  PrefetchHint get_prefetch(const Panel&, const float* kernel, Index tap) const;

 private:
  template <class Visit>
  void for_each_vector_view(const Panel&, Index tap, const Visit&) const;
  void pack_transposed(const Panel&, const float* weights, float* packed) const;

  std::vector<Panel> panels_;
  Index group_channels_, filters_, tap_stride_ = 0;
  bool transposed_;
};

}  // namespace keras_gesture::cpu
