// Direct depthwise and narrow-group convolution. These are load-bound, so a tile of adjacent
// outputs reuses each loaded input, and rows in the padding are skipped.
#include "cpu/conv_algorithms.h"
#include "cpu/diagonal_packing.h"
#include "cpu/dwconv_microkernel.h"
#include "cpu/epilogue.h"
#include "cpu/split_k.h"

namespace keras_gesture::cpu {
namespace {

constexpr Index kBlockFloats = 16 << 10;  // Limit on the packed weights of one task.
constexpr Index kMaxBand = 16, kBandFloats = 16 << 10;
constexpr int kMaxAccs = kRegisters / 8;
constexpr int kSmallTile = 4, kLargeTile = kRegisters == 32 ? 7 : kSmallTile;

// Partitions a convolution into channel blocks, bands of output rows, and tiles along each row.
class DwconvPlan {
 public:
  DwconvPlan(const Geometry& g, const ConvIndexMap& map)
      : map(map), group_size(g.channels / g.groups), taps(map.width.taps.size()), g_(g) {
    map.for_each_tap(g, [&](Index tap, auto) { tap_ids_.push_back(tap); });
    vec_stride = tap_ids_.size() * group_size * kLanes;
    const Index vectors = ceil_div(g.channels, kLanes);
    blocks = ceil_div(vectors, std::max<Index>(kBlockFloats / std::max<Index>(vec_stride, 1), 1));
    block_size = ceil_div(vectors, blocks) * vec_stride;
    const Index size = map.width.src_size * map.height.src_stride * ceil_div(g.channels, blocks);
    frame_bands_ = ceil_div(map.height.size, std::clamp<Index>(kBandFloats / size, 2, kMaxBand));
    bands = {0, g.batch * frame_bands_ * map.time.size};
  }

  const ConvIndexMap& map;
  const Index group_size, taps;
  Range bands;                           // Bands of output rows, ordered by (sample, height, time).
  Index blocks, vec_stride, block_size;  // The last two are in packed floats.

  // Only the outermost input columns of a tile may be padding. With stride 2, adjacent outputs
  // share too few inputs to outperform igemm unless group_size < 4.
  bool is_supported() const {
    const AxisMap& w = map.width;
    if (!has_narrow_groups(g_) || tap_ids_.empty() || w.size < kSmallTile) return false;
    const Index first = w.taps.front().offset, last = w.taps.back().offset;
    const Index padding = get_max_padding(taps);
    const bool has_ukernel = taps == 5           ? w.src_stride <= 2 && group_size == 1
                             : w.src_stride == 1 ? taps <= 3
                                                 : w.src_stride == 2 && taps == 3 && group_size < 4;
    return has_ukernel && static_cast<Index>(tap_ids_.size()) <= kMaxKernelRows * taps &&
           last - first == taps - 1 && first >= -padding &&
           (w.size - 1) * w.src_stride + last < w.src_size + padding;
  }

  template <class Fn>
  void dispatch(const Fn& fn) const {
    if (taps == 5) {
      return map.width.src_stride == 2 ? fn(DwconvUkernel<kSmallTile, 5, 2>{})
                                       : fn(DwconvUkernel<kSmallTile, 5, 1>{});
    }
    const Index columns = map.width.size;
    const bool large = columns >= kLargeTile && (map.width.src_stride == 1 || group_size == 1) &&
                       round_up(columns, kLargeTile) * 4 <= round_up(columns, kSmallTile) * 5;
    large ? dispatch_taps<kLargeTile>(fn) : dispatch_taps<kSmallTile>(fn);
  }

  // Calls visit(DiagonalView, packed offset of slot 0); slots are `taps` vectors apart.
  template <class Visit>
  void for_each_tap(Index block, const Visit& visit) const {
    for_each_block_vector(block, [&](Index channel, LaneMask, Index packed) {
      for (Index n = 0; n < static_cast<Index>(tap_ids_.size()); ++n) {
        visit(DiagonalView{group_size, g_.filters, tap_ids_[n], channel},
              packed + (n / taps * taps * group_size + n % taps) * kLanes);
      }
    });
  }

  // Calls visit(first channel, lanes, packed weight offset).
  template <class Visit>
  KG_FORCE_INLINE void for_each_block_vector(Index block, const Visit& visit) const {
    const Range vectors = Range{0, ceil_div(g_.channels, kLanes)}.split(block, blocks);
    for (Index v = vectors.begin; v < vectors.end; ++v) {
      visit(v * kLanes, LaneMask(g_.channels - v * kLanes), (v - vectors.begin) * vec_stride);
    }
  }

  // Calls visit(tile, first channel, lanes, packed weight offset, output offset, overlap). The last
  // tile of a row is shifted left to stay full, and overlaps the previous tile.
  //
  // Iterating over a band's rows before its columns keeps two thirds of a tile's inputs in L1;
  // iterating over time before changing bands keeps the rest in L2.
  template <class Visit>
  void for_each_tile(Range range, Index block, Index size, const Visit& visit) const {
    const AxisMap& w = map.width;
    const Index grid[3] = {1, frame_bands_, map.time.size};
    DwconvTile tiles[kMaxBand];
    Coord band = Coord::unravel(range.begin, grid);
    for (Index n = 0; n < range.size(); ++n, band.advance(grid)) {
      const Range rows = Range{0, map.height.size}.split(band.index[1], frame_bands_);
      for (Index r = 0; r < rows.size(); ++r) {
        init_tile(tiles[r], {band.sample, {band.index[2], rows.begin + r, 0}});
      }
      for_each_block_vector(block, [&](Index channel, LaneMask lanes, Index packed) {
        for (Index next = 0; next < w.size; next += size) {
          const Index column = std::min(next, w.size - size);
          const Index first = column * w.src_stride + w.taps.front().offset;
          for (Index r = 0; r < rows.size(); ++r) {
            DwconvTile& tile = tiles[r];
            tile.column = first, tile.column_count = w.src_size - first;
            const Index y_offset = tile.y_offset + column * w.dst_stride * tile.channels;
            visit(tile, channel, lanes, packed, y_offset + channel, next - column);
          }
        }
      });
    }
  }

 private:
  void init_tile(DwconvTile& tile, const Coord& row) const {
    Coord next_frame = row;
    next_frame.index[0] = std::min(row.index[0] + 1, map.time.size - 1);
    tile.channels = g_.channels, tile.group_size = group_size;
    tile.row_count = tile.prefetch_count = 0;
    tile.y_offset = map.dst_index(row) * tile.channels;
    tile.y_prefetch = map.dst_index(next_frame) * tile.channels - tile.y_offset;
    const auto is_new = [](const AxisMap& axis, const AxisMap::Tap& tap) {
      return tap.offset + axis.src_stride > axis.taps.back().offset;
    };
    Index weights = 0;
    for (const auto& t : map.time.taps) {
      for (const auto& h : map.height.taps) {
        const Index start = map.src_row_start(row, t.offset, h.offset);
        if (start >= 0) {
          tile.x_offsets[tile.row_count] = start * tile.channels;
          tile.weight_offsets[tile.row_count++] = weights;
        }
        weights += taps * group_size * kLanes;
        if (!is_new(map.time, t) || !is_new(map.height, h)) continue;
        const Index next = map.src_row_start(next_frame, t.offset, h.offset);
        if (next >= 0) tile.prefetch_offsets[tile.prefetch_count++] = next * tile.channels;
      }
    }
  }

  template <int Size, class Fn>
  void dispatch_taps(const Fn& fn) const {
    if (map.width.src_stride == 2) return fn(DwconvUkernel<Size, 3, 2>{});
    if (taps == 3) return fn(DwconvUkernel<Size, 3, 1>{});
    taps == 2 ? fn(DwconvUkernel<Size, 2, 1>{}) : fn(DwconvUkernel<Size, 1, 1>{});
  }

  const Geometry& g_;
  std::vector<Index> tap_ids_;
  Index frame_bands_;
};

}  // namespace

bool try_dwconv(Device& device, const Geometry& g, const ConvIndexMap& map, const float* x,
                const float* kernel, bool transposed, float* y, const Epilogue* epilogue) {
  const DwconvPlan plan(g, map);
  if (!plan.is_supported()) return false;
  const Index splits = ceil_div(4 * device.thread_count(), plan.blocks);
  const Index stride = plan.taps * kLanes, y_stride = map.width.dst_stride * g.channels;
  const WorkerScratch scratch(device, plan.block_size);
  parallel_for(device, plan.blocks * splits, [&](Index task, int worker) {
    const Index block = task % plan.blocks;
    float* packed = scratch[worker];
    plan.for_each_tap(block, [&](const DiagonalView& view, Index offset) {
      Vec rows[kLanes];
      if (plan.group_size == kLanes) {
        view.read_rows(kernel, rows);
        if (transposed) transpose(rows);
        KG_UNROLL for (int i = 0; i < kLanes; ++i) store(packed + offset + i * stride, rows[i]);
        return;
      }
      view.read(kernel, [&](int j, Vec diagonal) { rows[j] = diagonal; });
      for (int slot = 0; slot < plan.group_size; ++slot) {
        const Vec weights =
            shuffle_xor(rows[get_diagonal(slot)], transposed ? get_input_xor(slot) : slot % 2);
        store(packed + offset + slot * stride, weights);
      }
    });
    plan.dispatch([&](auto ukernel) {
      using Ukernel = decltype(ukernel);
      const auto forward = plan.group_size == kLanes ? &Ukernel::forward_broadcast
                           : plan.group_size == 1    ? &Ukernel::template forward<1>
                                                     : &Ukernel::template forward<2>;
      const Range range = plan.bands.split(task / plan.blocks, splits);
      plan.for_each_tile(
          range, block, ukernel.kSize,
          [&](const DwconvTile& tile, Index channel, LaneMask lanes, Index w, Index i, Index) {
            forward(tile, x + channel, lanes, packed + w, y + i, y_stride);
            if (!epilogue) return;
            const Epilogue local = *epilogue;  // Cannot be aliased, so it stays in registers.
            KG_UNROLL for (int r = 0; r < Ukernel::kSize; ++r, i += y_stride) {
              lanes.store(y + i, apply_epilogue(local, lanes.load(y + i), channel, i, lanes));
            }
          });
    });
  });
  return true;
}

bool try_dwconv_kernel_grad(Device& device, const Geometry& g, const float* x, const float* dy,
                            float* dkernel) {
  const ConvIndexMap map = ConvIndexMap::forward(g);
  const DwconvPlan plan(g, map);
  if (!plan.is_supported()) return false;
  const SplitKBuffers partials(device, g, dkernel);
  const WorkerScratch scratch(device, plan.block_size);
  parallel_for(device, plan.blocks * partials.size(), [&](Index task, int worker) {
    const Index block = task % plan.blocks, split = task / plan.blocks;
    float* packed = scratch[worker];
    std::fill_n(packed, plan.block_size, 0.0f);
    plan.dispatch([&](auto ukernel) {
      using Ukernel = decltype(ukernel);
      const auto run = plan.group_size < kMaxAccs ? &Ukernel::template kernel_grad<1>
                                                  : &Ukernel::template kernel_grad<kMaxAccs>;
      const Range range = plan.bands.split(split, partials.size());
      plan.for_each_tile(
          range, block, ukernel.kSize,
          [&](const DwconvTile& tile, Index channel, LaneMask lanes, Index w, Index i,
              Index overlap) { run(tile, x + channel, lanes, dy + i, overlap, packed + w); });
    });
    plan.for_each_tap(block, [&](const DiagonalView& view, Index offset) {
      view.write(partials[split], [&](int j) {
        return shuffle_xor(load(packed + offset + j * plan.taps * kLanes), j);
      });
    });
  });
  partials.reduce();
  return true;
}

}  // namespace keras_gesture::cpu
