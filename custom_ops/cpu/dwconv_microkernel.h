// Depthwise microkernels: one vector of channels for a tile of outputs adjacent along the width.
#pragma once

#include "cpu/simd.h"
#include "geometry.h"

namespace keras_gesture::cpu {

constexpr Index kMaxKernelRows = 25;  // Limit on temporal taps x vertical taps.

// Diagonals are processed in pairs. Between pairs, input lanes are permuted in place in Gray code
// order. The second of each pair has its own accumulator, which is permuted once at the end.
constexpr int get_input_xor(int slot) { return (slot / 2 ^ slot / 4) * 2; }
constexpr int get_diagonal(int slot) { return get_input_xor(slot) + slot % 2; }

// The number of input columns at either end of a tile that may be padding.
constexpr int get_max_padding(int taps) { return taps == 5 ? 2 : 1; }

// The in-bounds input rows of an output tile, and the offsets of their packed weights.
struct DwconvTile {
  Index row_count, x_offsets[kMaxKernelRows], weight_offsets[kMaxKernelRows];
  Index channels, group_size;
  Index y_offset;      // Offset of the output row, in floats.
  Index column;        // First input column; negative if it is padding.
  Index column_count;  // Number of columns from that one to the end of the input row.
  // The access pattern defeats the hardware prefetcher, so each tile prefetches what the same tile
  // of the next frame touches first: its new input rows, and its output at offset `y_prefetch`.
  Index prefetch_count, prefetch_offsets[kMaxKernelRows], y_prefetch;
};

// Computes `Size` outputs, `Stride` input columns apart, with `Taps` adjacent horizontal taps.
// `ldy` is the distance between outputs, in floats.
template <int Size, int Taps, int Stride>
struct DwconvUkernel {
  static constexpr int kSize = Size, kInputs = (Size - 1) * Stride + Taps;

  KG_FORCE_INLINE static bool in_bounds(const DwconvTile& t, int n) {
    constexpr int kMargin = get_max_padding(Taps);
    return n < kMargin ? t.column + n >= 0 : n < kInputs - kMargin || n < t.column_count;
  }

  KG_FORCE_INLINE static void load_inputs(const DwconvTile& t, Index row, const float* x,
                                          LaneMask lanes, Vec (&inputs)[kInputs]) {
    Index offset = t.x_offsets[row] + t.column * t.channels;
    KG_UNROLL for (int n = 0; n < kInputs; ++n, offset += t.channels) {
      inputs[n] = in_bounds(t, n) ? lanes.load(x + offset) : Vec{};
    }
  }

  // A fold expression, because GCC spills `inputs` to memory if this is a loop.
  template <int... N>
  KG_FORCE_INLINE static void shuffle_inputs(Vec (&inputs)[kInputs], int mask,
                                             std::integer_sequence<int, N...>) {
    ((inputs[N] = shuffle_xor(inputs[N], mask)), ...);
  }

  KG_FORCE_INLINE static void prefetch(const DwconvTile& t, const float* x, const float* y,
                                       Index ldy) {
    for (Index row = 0; row < t.prefetch_count; ++row) {
      const float* src = x + t.prefetch_offsets[row] + (t.column + 1) * t.channels;
      KG_UNROLL for (int n = 0; n < Size * Stride; ++n)
          __builtin_prefetch(src + n * t.channels, 0, 2);
    }
    KG_UNROLL for (int r = 0; r < Size; ++r) __builtin_prefetch(y + t.y_prefetch + r * ldy, 0, 2);
  }

  template <int Accs>
  static void forward(const DwconvTile& t, const float* x, LaneMask lanes, const float* packed,
                      float* y, Index ldy) {
    prefetch(t, x, y, ldy);
    Vec acc[Size][Accs] = {};
    for (Index row = 0; row < t.row_count; ++row) {
      Vec inputs[kInputs];
      load_inputs(t, row, x, lanes, inputs);
      const float* weights = packed + t.weight_offsets[row];
      for (int slot = 0;;) {
        KG_UNROLL for (int n = 0; n < Accs * Taps; ++n, weights += kLanes) {
          const Vec weight = load(weights);
          KG_UNROLL for (int r = 0; r < Size; ++r) {
            acc[r][n / Taps] += inputs[r * Stride + n % Taps] * weight;
          }
        }
        slot += 2;
        if (Accs == 1 || slot == t.group_size) break;
        shuffle_inputs(inputs, slot & -slot, std::make_integer_sequence<int, kInputs>{});
      }
    }
    KG_UNROLL for (int r = 0; r < Size; ++r) {
      lanes.store(y + r * ldy,
                  Accs == 1 ? acc[r][0] : acc[r][0] + shuffle_xor(acc[r][Accs - 1], 1));
    }
  }

  // If one group fills the vector, broadcast loads are cheaper than lane permutes. Slot i then
  // holds the weights of input channel i.
  static void forward_broadcast(const DwconvTile& t, const float* x, LaneMask, const float* packed,
                                float* y, Index ldy) {
    static const float zero[kLanes] = {};
    prefetch(t, x, y, ldy);
    Vec acc[Size][2] = {};
    for (Index row = 0; row < t.row_count; ++row) {
      const float* inputs[kInputs];
      KG_UNROLL for (int n = 0; n < kInputs; ++n) {
        inputs[n] = in_bounds(t, n) ? x + t.x_offsets[row] + (t.column + n) * t.channels : zero;
      }
      const float* packed_row = packed + t.weight_offsets[row];
      for (int pair = 0; pair < kLanes; pair += 2) {
        KG_UNROLL for (int i = 0; i < 2; ++i) {
          Vec weights[Taps];
          KG_UNROLL for (int k = 0; k < Taps; ++k) {
            weights[k] = load(packed_row + ((pair + i) * Taps + k) * kLanes);
          }
          KG_UNROLL for (int k = 0; k < Taps; ++k) {
            KG_UNROLL for (int r = 0; r < Size; ++r) {
              acc[r][i] += splat(inputs[r * Stride + k][pair + i]) * weights[k];
            }
          }
        }
      }
    }
    KG_UNROLL for (int r = 0; r < Size; ++r) store(y + r * ldy, acc[r][0] + acc[r][1]);
  }

  // Accumulates into `packed`, where slot j holds shuffle_xor(diagonal j, j). The first `overlap`
  // outputs belong to the previous tile and are skipped.
  template <int Accs>
  static void kernel_grad(const DwconvTile& t, const float* x, LaneMask lanes, const float* dy,
                          Index overlap, float* packed) {
    prefetch(t, x, dy, t.channels);
    Vec shuffled[kLanes][Size];
    KG_UNROLL for (int r = 0; r < Size; ++r) {
      const Vec value = r < overlap ? Vec{} : lanes.load(dy + r * t.channels);
      for (int j = 0; j < t.group_size; ++j) shuffled[j][r] = shuffle_xor(value, j);
    }
    for (Index row = 0; row < t.row_count; ++row) {
      Vec inputs[kInputs];
      load_inputs(t, row, x, lanes, inputs);
      float* dst = packed + t.weight_offsets[row];
      for (int j = 0; j < t.group_size; j += Accs, dst += Accs * Taps * kLanes) {
        Vec acc[Accs * Taps];
        KG_UNROLL for (int n = 0; n < Accs * Taps; ++n) acc[n] = load(dst + n * kLanes);
        KG_UNROLL for (int r = 0; r < Size; ++r) {
          KG_UNROLL for (int n = 0; n < Accs * Taps; ++n) {
            acc[n] += inputs[r * Stride + n % Taps] * shuffled[j + n / Taps][r];
          }
        }
        KG_UNROLL for (int n = 0; n < Accs * Taps; ++n) store(dst + n * kLanes, acc[n]);
      }
    }
  }
};

}  // namespace keras_gesture::cpu
