// Kernel gradient of an ungrouped convolution that is wide enough to amortize a transpose:
// dkernel[tap] = transpose(input rows) x dy, with M = channels, N = filters and K = positions.
#include "cpu/conv_algorithms.h"
#include "cpu/gemm_microkernel.h"
#include "cpu/split_k.h"

namespace keras_gesture::cpu {
namespace {

// Cache block sizes. The transposed rows and their block of dkernel fit a 1 MB L2 cache.
constexpr Index kKc = 256, kMc = 384, kNc = 512;

// dst[channel][position] = rows[position][channel], padded to whole vectors on both axes.
void transpose_rows(const float* const* rows, Index count, Index channels, float* dst, Index ld) {
  for (Index p = 0; p < count; p += kLanes) {
    for_each_vector(channels, [&](Index c, auto lanes) {
      Vec block[kLanes];
      KG_UNROLL for (int n = 0; n < kLanes; ++n) {
        block[n] = lanes.load(rows[std::min(p + n, count - 1)] + c);
      }
      transpose(block);
      KG_UNROLL for (int n = 0; n < kLanes; ++n) store(dst + (c + n) * ld + p, block[n]);
    });
  }
}

}  // namespace

// Each task reduces one (channels, filters) block of one tap over one split of the positions.
bool try_gemm_kernel_grad(Device& device, const Geometry& g, const IndirectionBuffer& rows,
                          const float* dy, float* dkernel) {
  if (g.groups > 1 || g.channels < 128 || g.filters < 128 || !rows.size) return false;
  const SplitKBuffers partials(device, g, dkernel);
  const Index block = round_up(get_chunk_size(g.channels, kMc), kLanes);
  const Index blocks = ceil_div(g.channels, block), panels = ceil_div(g.filters, kMaxNr);
  const Index nc_tiles = ceil_div(g.filters, kNc), tasks = partials.size() * g.tap_count() * blocks;
  const Index slices = nc_tiles * get_split_count(device, tasks * nc_tiles, panels / nc_tiles);
  const Index stride = kKc + kLanes;
  const WorkerScratch lhs(device, block * stride), rhs(device, kKc * kMaxNr);

  parallel_for(device, tasks * slices, [&](Index task, int worker) {
    const Coord coord = Coord::unravel(task, {g.tap_count(), slices, blocks});
    const Index tap = coord.index[0];
    const Range slice = Range{0, panels}.split(coord.index[1], slices);
    const Range channels = Range{0, g.channels}.chunk(coord.index[2], block);
    const Range owned = Range{0, rows.size}.split(coord.sample, partials.size());
    const float* inputs[kMc];
    float* outputs[kMc];
    for (Index c = 0; c < channels.size(); ++c) {
      inputs[c] = lhs[worker] + c * stride;
      outputs[c] = partials[coord.sample] + (tap * g.channels + channels.begin + c) * g.filters;
    }
    const Index tile = get_chunk_size(owned.size(), kKc);
    for (Index t = 0; t < ceil_div(owned.size(), tile); ++t) {
      const Range positions = owned.chunk(t, tile);
      const float* pointers[kKc];
      rows.fill_pointers(positions, {tap, tap + 1}, channels, pointers, nullptr);
      transpose_rows(pointers, positions.size(), channels.size(), lhs[worker], stride);
      for (Index n = slice.begin; n < slice.end; ++n) {
        const Range filters = Range{0, g.filters}.chunk(n, kMaxNr);
        const Index width = round_up(filters.size(), kLanes);
        for (Index p = 0; p < positions.size(); ++p) {
          const float* src = dy + (positions.begin + p) * g.filters + filters.begin;
          float* dst = rhs[worker] + p * width;
          for_each_vector(filters.size(),
                          [&](Index i, auto lanes) { store(dst + i, lanes.load(src + i)); });
        }
        const bool is_last = n == slice.end - 1;
        const float* next = dy + (is_last ? positions.end : positions.begin) * g.filters;
        const PrefetchHint prefetch{next + (is_last ? slice.begin : n + 1) * kMaxNr, g.filters,
                                    positions.size()};
        const Panel panel{
            {0, positions.size()}, filters, positions.size(), static_cast<int>(width / kLanes), 0};
        igemm_ukernel(panel, rhs[worker], {inputs, channels.size(), 1, 0, nullptr},
                      {outputs, t > 0, nullptr, nullptr}, prefetch);
      }
    }
  });
  partials.reduce();
  return true;
}

}  // namespace keras_gesture::cpu
