// Direct convolution for stem layers (fewer than 8 input channels). Horizontal taps and adjacent
// outputs read contiguous floats, so on padded row copies all inner-loop offsets are constants.
#include "cpu/conv_algorithms.h"
#include "cpu/epilogue.h"
#include "cpu/split_k.h"

namespace keras_gesture::cpu {
namespace {

constexpr int kColumns = 2, kNr = kColumns * kLanes;  // Filters per panel.
constexpr int kLargeTile = kRegisters / 2 - 2, kSmallTile = kRegisters / 4;
constexpr int kDepthTile = kRegisters == 32 ? 9 : 3;
constexpr Index kMaxWidth = 112, kMaxKernelRows = 64;

// Splits output rows into segments, ordered with time innermost.
struct StemPlan {
  const Geometry& g;
  const Index rows = g.window[0] * g.window[1], depth = g.window[2] * g.channels;  // K per row.
  const Index stride = g.stride[2] * g.channels, width = get_chunk_size(g.output[2], kMaxWidth);
  const Index grid[3] = {g.output[1], ceil_div(g.output[2], width), g.output[0]};
  const Index segments = g.batch * grid[0] * grid[1] * grid[2];
  // Stride of the row copies. Output tiles and depth tiles may overrun into the zero padding.
  const Index pitch = round_up((width + kLargeTile) * stride + depth + kDepthTile, kLanes);

  bool is_supported() const {
    return g.groups == 1 && g.channels < 8 && g.window[2] > 1 && g.dilation[2] == 1 &&
           rows <= kMaxKernelRows && std::max(depth, stride) <= 64;
  }

  // Calls visit(first filter, lanes of each column, packed weight offset).
  template <class Visit>
  KG_FORCE_INLINE void for_each_panel(const Visit& visit) const {
    for (Index f = 0; f < g.filters; f += kNr) {
      const LaneMask lanes[kColumns] = {LaneMask(g.filters - f),
                                        LaneMask(std::max<Index>(g.filters - f - kLanes, 0))};
      visit(f, lanes, f * rows * depth);
    }
  }

  // Calls visit(kernel offset, lanes, packed offset) for each vector of weights.
  template <class Visit>
  void for_each_weight(const Visit& visit) const {
    for_each_panel([&](Index f, const auto& lanes, Index packed) {
      for (Index n = 0; n < rows * depth * kColumns; ++n) {
        const Index column = n % kColumns;
        visit(n / kColumns * g.filters + f + column * kLanes, lanes[column], packed + n * kLanes);
      }
    });
  }
  Index packed_floats() const { return round_up(g.filters, kNr) * rows * depth; }
};

// Per-worker ring buffer of a segment's input rows. Most are reused by the next segment.
class Segment {
 public:
  Index width, first;                 // Output count and first output position.
  const float* rows[kMaxKernelRows];  // Null for rows in the padding.
  const float* prefetch;              // Start of the next segment's new input rows.

  Segment(const StemPlan& plan, const float* x, float* ring) : plan_(plan), x_(x), buffer_(ring) {
    std::fill_n(cache_tags_, plan.rows, -1);
  }

  void load_rows(Index n) {
    const Geometry& g = plan_.g;
    const Coord coord = Coord::unravel(n, plan_.grid);
    const Index oh = coord.index[0], frame = coord.index[2], row_size = g.input[2] * g.channels;
    const Range columns = Range{0, g.output[2]}.chunk(coord.index[1], plan_.width);
    width = columns.size();
    first = ((coord.sample * g.output[0] + frame) * g.output[1] + oh) * g.output[2] + columns.begin;
    const Index start = columns.begin * plan_.stride - g.pad[2] * g.channels;
    const Range overlap = Range{start, start + plan_.pitch} & Range{0, row_size};
    const auto map_axis = [&](int a, Index i, Index k) {
      return i * g.stride[a] + k * g.dilation[a] - g.pad[a];
    };
    const auto row_start = [&](Index t, Index h) {
      return ((coord.sample * g.input[0] + t) * g.input[1] + h) * row_size;
    };
    for (Index kt = 0, row = 0; kt < g.window[0]; ++kt) {
      const Index t = map_axis(0, frame, kt), ring = (frame * g.stride[0] + kt) % g.window[0];
      for (Index kh = 0; kh < g.window[1]; ++kh, ++row) {
        const Index h = map_axis(1, oh, kh), slot = ring * g.window[1] + kh, i = row_start(t, h);
        const bool inside = t >= 0 && t < g.input[0] && h >= 0 && h < g.input[1];
        float* const dst = buffer_ + slot * plan_.pitch;
        rows[row] = inside ? dst : nullptr;
        if (!inside) continue;
        const Range copy = overlap.size() > 0 ? overlap : Range{start, start};
        const Index tag = i * plan_.grid[1] + coord.index[1];
        if (std::exchange(cache_tags_[slot], tag) == tag) continue;
        std::fill(dst, dst + copy.begin - start, 0.0f);
        if (copy.size()) std::copy_n(x_ + i + copy.begin, copy.size(), dst + copy.begin - start);
        std::fill(dst + copy.end - start, dst + plan_.pitch, 0.0f);
      }
    }
    prefetch = x_ + row_start(map_axis(0, frame + 1, g.window[0] - 1), map_axis(1, oh, 0)) + start;
  }

 private:
  const StemPlan& plan_;
  const float* const x_;
  float* const buffer_;
  Index cache_tags_[kMaxKernelRows];  // Identifies the part of x that each slot holds.
};

// `Stride` is plan.stride as a compile-time constant, or 0 to read it at run time.
template <int Size, int Stride>
void forward_ukernel(const StemPlan& plan, const Segment& segment, const float* packed, float* y,
                     const Epilogue* epilogue) {
  const Index stride = Stride ? Stride : plan.stride, filters = plan.g.filters;
  const float* prefetch = segment.prefetch;
  const Epilogue local = epilogue ? *epilogue : Epilogue{};
  plan.for_each_panel([&](Index f, const auto& lanes, Index panel) __attribute__((always_inline)) {
    for (Index column = 0; column < segment.width; column += Size) {
      Vec acc[Size][kColumns] = {};
      const Index first = (segment.first + column) * filters + f;
      KG_UNROLL for (int r = 0; r < 2 * Size; ++r) {
        __builtin_prefetch(y + first + r / 2 * filters + r % 2 * kLanes, 0, 2);
      }
      for (Index row = 0; row < plan.rows; ++row) {
        for (int n = 0; n < 2; ++n, prefetch += 16) __builtin_prefetch(prefetch, 0, 2);
        if (!segment.rows[row]) continue;
        const float* src = segment.rows[row] + column * stride;
        const float* weights = packed + panel + row * plan.depth * kNr;
        for (Index n = plan.depth; n > 0; --n, ++src, weights += kNr) {
          KG_UNROLL for (int r = 0; r < Size; ++r) {
            KG_UNROLL for (int c = 0; c < kColumns; ++c) {
              acc[r][c] += src[r * stride] * load(weights + c * kLanes);
            }
          }
        }
      }
      KG_UNROLL for (int r = 0; r < Size; ++r) {
        if (column + r >= segment.width) break;
        KG_UNROLL for (int c = 0; c < kColumns; ++c) {
          const Index i = first + r * filters + c * kLanes;
          const Vec sum = acc[r][c];
          lanes[c].store(y + i,
                         epilogue ? apply_epilogue(local, sum, f + c * kLanes, i, lanes[c]) : sum);
        }
      }
    }
  });
}

template <int Size>
auto select_ukernel(Index stride) {
  return stride == 6   ? forward_ukernel<Size, 6>
         : stride == 3 ? forward_ukernel<Size, 3>
                       : forward_ukernel<Size, 0>;
}

// Accumulates into `packed`. `rhs` is scratch for one panel of the segment's dy.
__attribute__((noinline)) void kernel_grad_ukernel(const StemPlan& plan, const Segment& segment,
                                                   const float* dy, float* rhs, float* packed) {
  const Index filters = plan.g.filters, stride = plan.stride, width = segment.width;
  plan.for_each_panel([&](Index f, const auto& lanes, Index panel) __attribute__((always_inline)) {
    for (Index p = 0; p < segment.width; ++p) {
      KG_UNROLL for (int c = 0; c < kColumns; ++c) {
        const float* src = dy + (segment.first + p) * filters + f + c * kLanes;
        store(rhs + p * kNr + c * kLanes, lanes[c].load(src));
      }
    }
    const float* next = dy + (segment.first + plan.g.output[1] * plan.g.output[2]) * filters + f;
    for (Index row = 0; row < plan.rows; ++row) {
      for (Index p = row; p < segment.width; p += plan.rows) {
        __builtin_prefetch(segment.prefetch + p * 16, 0, 2);
        __builtin_prefetch(next + p * filters, 0, 2);
        __builtin_prefetch(next + p * filters + kLanes, 0, 2);
      }
      if (!segment.rows[row]) continue;
      for (Index first = 0; first < plan.depth; first += kDepthTile) {
        Vec acc[kDepthTile][kColumns] = {};
        const float* src = segment.rows[row] + first;
        for (Index p = 0; p < width; ++p, src += stride) {
          KG_UNROLL for (int r = 0; r < kDepthTile; ++r) {
            KG_UNROLL for (int c = 0; c < kColumns; ++c) {
              acc[r][c] += src[r] * load(rhs + p * kNr + c * kLanes);
            }
          }
        }
        float* dst = packed + panel + (row * plan.depth + first) * kNr;
        KG_UNROLL for (int r = 0; r < kDepthTile; ++r) {
          if (first + r >= plan.depth) break;
          KG_UNROLL for (int c = 0; c < kColumns; ++c, dst += kLanes) {
            store(dst, load(dst) + acc[r][c]);
          }
        }
      }
    }
  });
}

}  // namespace

bool try_stem_conv(Device& device, const Geometry& g, const float* x, const float* kernel, float* y,
                   const Epilogue* epilogue) {
  const StemPlan plan{g};
  if (!plan.is_supported()) return false;
  float* packed = device.allocate(plan.packed_floats());
  plan.for_each_weight(
      [&](Index i, LaneMask lanes, Index j) { store(packed + j, lanes.load(kernel + i)); });
  const bool use_large = round_up(plan.width, kLargeTile) <= round_up(plan.width, kSmallTile);
  const auto ukernel =
      use_large ? select_ukernel<kLargeTile>(plan.stride) : select_ukernel<kSmallTile>(plan.stride);
  const WorkerScratch buffers(device, plan.rows * plan.pitch);
  parallel_for(device, plan.segments / g.output[0], [&](Index task, int worker) {
    Segment segment(plan, x, buffers[worker]);
    for (Index frame = 0; frame < g.output[0]; ++frame) {
      segment.load_rows(task * g.output[0] + frame);
      ukernel(plan, segment, packed, y, epilogue);
    }
  });
  return true;
}

bool try_stem_kernel_grad(Device& device, const Geometry& g, const float* x, const float* dy,
                          float* dkernel) {
  const StemPlan plan{g};
  if (!plan.is_supported()) return false;
  const SplitKBuffers partials(device, g, dkernel);
  const WorkerScratch buffers(device, plan.rows * plan.pitch), packed_dy(device, plan.width * kNr);
  const WorkerScratch acc(device, plan.packed_floats());
  parallel_for(device, partials.size(), [&](Index split, int worker) {
    std::fill_n(acc[worker], plan.packed_floats(), 0.0f);
    const Range owned = Range{0, plan.segments}.split(split, partials.size());
    Segment segment(plan, x, buffers[worker]);
    for (Index n = owned.begin; n < owned.end; ++n) {
      segment.load_rows(n);
      kernel_grad_ukernel(plan, segment, dy, packed_dy[worker], acc[worker]);
    }
    plan.for_each_weight([&](Index i, LaneMask lanes, Index src) {
      lanes.store(partials[split] + i, load(acc[worker] + src));
    });
  });
  partials.reduce();
  return true;
}

}  // namespace keras_gesture::cpu
