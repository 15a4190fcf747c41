// Forward and kernel-gradient GEMM microkernels, specialized on panel width and layout.
#include "cpu/gemm_microkernel.h"

#include "cpu/epilogue.h"

namespace keras_gesture::cpu {
namespace {

constexpr Index kCacheLine = 16, kMaxPrefetchDepth = 256, kPrefetchRows = 16;

template <int Columns>
struct RegisterTile {
  static constexpr int kRows = kRegisters == 32 || Columns <= 2 ? kMr : kMr / 2;
  Vec acc[kRows][Columns] = {};

  // acc[row][column] += lhs(k, row, column) * rhs[k][column]
  template <class Lhs>
  KG_FORCE_INLINE void accumulate(Index depth, const Lhs& lhs, const float* rhs, Index stride) {
    for (Index k = 0; k < depth; ++k, rhs += stride) {
      Vec weights[Columns];
      KG_UNROLL for (int c = 0; c < Columns; ++c) weights[c] = load(rhs + c * kLanes);
      KG_UNROLL for (int r = 0; r < kRows; ++r) {
        KG_UNROLL for (int c = 0; c < Columns; ++c) acc[r][c] += lhs(k, r, c) * weights[c];
      }
    }
  }
};

// Accesses the `Count` vectors of a panel's channels; only the last is masked.
template <int Count>
struct PanelLanes {
  LaneMask last;

  explicit PanelLanes(Range channels) : last(channels.size() - (Count - 1) * kLanes) {}
  KG_FORCE_INLINE Vec load_vector(const float* row, int n) const {
    return n == Count - 1 ? last.load(row + n * kLanes) : load(row + n * kLanes);
  }
  template <class Fn>
  KG_FORCE_INLINE void with_lanes(int n, const Fn& fn) const {
    n == Count - 1 ? fn(last) : fn(NoMask{});
  }
};

// Out-of-range rows repeat the last valid row; their results are discarded.
template <int Rows>
struct ClampedIndices {
  Index indices[Rows];

  KG_FORCE_INLINE ClampedIndices(Index first, Index count, Index scale) {
    KG_UNROLL for (int r = 0; r < Rows; ++r) indices[r] = std::min(first + r, count - 1) * scale;
  }
  KG_FORCE_INLINE Index operator[](int r) const { return indices[r]; }
};

template <int Columns, int Diagonals>
struct Microkernel {
  static constexpr int kRows = RegisterTile<Columns>::kRows;
  static constexpr int kPerVector = Diagonals ? Diagonals : 1;
  static constexpr Index kNr = Columns * kLanes;

  static void forward(const Panel& panel, const float* packed, const IndirectionTile& input,
                      const OutputTile outputs, PrefetchHint prefetch) {
    const Epilogue epilogue = outputs.epilogue ? *outputs.epilogue : Epilogue{};
    const Index out = panel.out.begin, passes = Diagonals ? panel.depth : 1;
    const PanelLanes<Columns / kPerVector> access(panel.out);
    const Index in = panel.in.begin - input.first_channel, tap_stride = panel.tap_stride();
    for (Index first = 0; first < input.positions; first += kRows) {
      const ClampedIndices<kRows> position(first, input.positions, input.taps);
      const ClampedIndices<kRows> next(first + kRows, input.positions, input.taps);
      // Prefetch the next register tile's outputs while this one is computed.
      for (Index p = first + kRows; p < std::min(first + 2 * kRows, input.positions); ++p) {
        KG_UNROLL for (int v = 0; v < Columns / kPerVector; ++v) {
          const float* dst = outputs.rows[p] + out + v * kLanes;
          __builtin_prefetch(dst, 0, 2);
          if (epilogue.shortcut) __builtin_prefetch(epilogue.shortcut + (dst - outputs.y), 0, 2);
        }
      }
      for (Index pass = 0; pass < passes; ++pass) {
        RegisterTile<Columns> tile;
        if constexpr (Diagonals) {
          const auto lhs = [&](Index tap, int r, int c) {
            return access.load_vector(input.rows[position[r] + tap] + in, c / Diagonals);
          };
          tile.accumulate(input.taps, lhs, packed + pass * kNr, tap_stride);
        } else {
          for (Index tap = 0; tap < input.taps; ++tap) {
            const float* row[kRows];
            bool all_padding = true;
            KG_UNROLL for (int r = 0; r < kRows; ++r) {
              all_padding &= input.rows[position[r] + tap] == input.zero;
              row[r] = input.rows[position[r] + tap] + in;
            }
            if (all_padding) continue;
            const float* weights = packed + tap * tap_stride;
            for (Index k0 = 0; k0 < panel.depth; k0 += kCacheLine) {
              if (input.taps == 1 && panel.depth <= kMaxPrefetchDepth) {
                KG_UNROLL for (int r = 0; r < kRows; ++r)
                    __builtin_prefetch(input.rows[next[r]] + in + k0);
              }
              if (prefetch.rows > 0) {
                KG_UNROLL for (int n = 0; n < kMaxNr; n += kCacheLine)
                    __builtin_prefetch(prefetch.data + n, 0, 2);
                prefetch.data += prefetch.stride, --prefetch.rows;
              }
              const auto lhs = [&](Index n, int r, int) { return splat(row[r][k0 + n]); };
              tile.accumulate(std::min(kCacheLine, panel.depth - k0), lhs, weights + k0 * kNr, kNr);
            }
          }
        }
        KG_UNROLL for (int r = 0; r < kRows; ++r) {
          if (first + r >= input.positions) break;
          KG_UNROLL for (int v = 0; v < Columns / kPerVector; ++v) {
            Vec sum = tile.acc[r][v * kPerVector];
            KG_UNROLL for (int j = 1; j < Diagonals; ++j) {
              sum += shuffle_xor(tile.acc[r][v * Diagonals + j], j);
            }
            if (Diagonals == kMaxColumns && pass) sum = shuffle_xor(sum, pass * Diagonals);
            const Index channel = out + v * kLanes;
            float* dst = outputs.rows[first + r] + channel;
            access.with_lanes(v, [&](auto lanes) __attribute__((always_inline)) {
              if (outputs.accumulate || pass) sum += lanes.load(dst);
              if (outputs.epilogue && pass == passes - 1) {
                sum = apply_epilogue(epilogue, sum, channel, dst - outputs.y, lanes);
              }
              lanes.store(dst, sum);
            });
          }
        }
      }
    }
  }

  static void kernel_grad(const Panel& panel, const IndirectionTile& input, const float* dy,
                          Index filters, float* rhs, float* packed) {
    const PanelLanes<Columns / kPerVector> access(panel.out);
    const Index in = panel.in.begin - input.first_channel, tap_stride = panel.tap_stride();
    // Accumulates one register tile into the packed gradient, whose rows are `stride` apart.
    const auto add_tile = [&](const auto& lhs, float* dst, Index rows, Index stride) {
      RegisterTile<Columns> tile;
      tile.accumulate(input.positions, lhs, rhs, kNr);
      KG_UNROLL for (int r = 0; r < kRows; ++r) {
        if (r >= rows) break;
        KG_UNROLL for (int c = 0; c < Columns; ++c) {
          float* sum = dst + r * stride + c * kLanes;
          store(sum, load(sum) + tile.acc[r][c]);
        }
      }
    };
    for (Index pass = 0; pass < (Diagonals ? panel.depth : 1); ++pass) {
      for (Index p = 0; p < input.positions; ++p) {
        KG_UNROLL for (int c = 0; c < Columns; ++c) {
          __builtin_prefetch(dy + (p + kPrefetchRows) * filters + panel.out.begin +
                             c / kPerVector * kLanes);
          Vec value = access.load_vector(dy + p * filters + panel.out.begin, c / kPerVector);
          if (Diagonals > 1) value = shuffle_xor(value, pass * Diagonals + c % kPerVector);
          store(rhs + p * kNr + c * kLanes, value);
        }
      }
      if constexpr (Diagonals) {
        for (Index first = 0; first < input.taps; first += kRows) {
          const ClampedIndices<kRows> tap(first, input.taps, 1);
          const auto lhs = [&](Index p, int r, int c) {
            return access.load_vector(input.rows[p * input.taps + tap[r]] + in, c / Diagonals);
          };
          add_tile(lhs, packed + first * tap_stride + pass * kNr, input.taps - first, tap_stride);
        }
      } else {
        for (Index tap = 0; tap < input.taps; ++tap) {
          for (Index first = 0; first < panel.depth; first += kRows) {
            const ClampedIndices<kRows> channel(in + first, in + panel.depth, 1);
            const auto lhs = [&](Index p, int r, int) {
              return splat(input.rows[p * input.taps + tap][channel[r]]);
            };
            add_tile(lhs, packed + tap * tap_stride + first * kNr, panel.depth - first, kNr);
          }
        }
      }
    }
  }
};

template <int Columns = kMaxColumns, class Fn>
void with_ukernel(const Panel& panel, const Fn& fn) {
  if constexpr (Columns > 1) {
    if (panel.columns < Columns) return with_ukernel<Columns - 1>(panel, fn);
  }
  if constexpr (Columns % 4 == 0) {
    if (panel.diagonals == 4) return fn(Microkernel<Columns, 4>{});
  }
  if constexpr (Columns % 2 == 0) {
    if (panel.diagonals == 2) return fn(Microkernel<Columns, 2>{});
  }
  panel.diagonals ? fn(Microkernel<Columns, 1>{}) : fn(Microkernel<Columns, 0>{});
}

}  // namespace

void igemm_ukernel(const Panel& panel, const float* packed, const IndirectionTile& input,
                   const OutputTile& outputs, PrefetchHint prefetch) {
  with_ukernel(panel, [&](auto impl) { impl.forward(panel, packed, input, outputs, prefetch); });
}

void kernel_grad_ukernel(const Panel& panel, const IndirectionTile& input, const float* dy,
                         Index filters, float* scratch, float* packed) {
  with_ukernel(panel,
               [&](auto impl) { impl.kernel_grad(panel, input, dy, filters, scratch, packed); });
}

}  // namespace keras_gesture::cpu
