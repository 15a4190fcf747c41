// Packing and unpacking of weight panels in the broadcast and diagonal layouts.
#include "cpu/packing.h"

#include "cpu/diagonal_packing.h"

namespace keras_gesture::cpu {

PanelLayout::PanelLayout(const Geometry& g, bool transposed)
    : group_channels_(g.channels / g.groups), filters_(g.filters), transposed_(transposed) {
  Index in = group_channels_, out = g.filters / g.groups;
  if (transposed) std::swap(in, out);

  // Splits `channels` evenly into the fewest panels of at most `max_vectors` vectors.
  const auto add_panels = [&](Range channels, int max_vectors, const auto& make_panel) {
    const Range vectors{0, ceil_div(channels.size(), kLanes)};
    const Index count = ceil_div(vectors.size(), max_vectors);
    for (Index n = 0; n < count; ++n) {
      const Range part = vectors.split(n, count);
      const Range outputs{channels.begin + part.begin * kLanes, channels.begin + part.end * kLanes};
      panels_.push_back(make_panel(outputs & channels, static_cast<int>(part.size())));
      tap_stride_ = std::max(tap_stride_, panels_.back().tap_stride());
    }
  };
  if (has_narrow_groups(g)) {
    const int diagonals = static_cast<int>(std::min<Index>(in, kMaxColumns));
    add_panels({0, g.channels}, kMaxColumns / diagonals, [&](Range outputs, int vectors) {
      return Panel{outputs, outputs, in / diagonals, vectors * diagonals, diagonals};
    });
    return;
  }
  for (Index group = 0; group < g.groups; ++group) {
    add_panels({group * out, (group + 1) * out}, kMaxColumns, [&](Range outputs, int vectors) {
      return Panel{{group * in, (group + 1) * in}, outputs, in, vectors, 0};
    });
  }
}

// Calls visit(DiagonalView, function from diagonal index to packed offset) for each vector.
template <class Visit>
void PanelLayout::for_each_vector_view(const Panel& panel, Index tap, const Visit& visit) const {
  for (int v = 0; v < panel.columns / panel.diagonals; ++v) {
    visit(DiagonalView{group_channels_, filters_, tap, panel.in.begin + v * kLanes},
          [&](int j) { return (v * panel.diagonals + j) * kLanes; });
  }
}

void PanelLayout::pack(const Panel& panel, const float* kernel, Index tap, float* packed) const {
  const float* weights = kernel + tap * group_channels_ * filters_;
  if (panel.diagonals) {
    for_each_vector_view(panel, tap, [&](const DiagonalView& view, const auto& get_offset) {
      view.read(kernel, [&](int j, Vec diagonal) {
        store(packed + get_offset(j), transposed_ ? diagonal : shuffle_xor(diagonal, j));
      });
    });
    return;
  }
  if (transposed_) return pack_transposed(panel, weights, packed);
  weights += panel.in.begin % group_channels_ * filters_;
  for (Index row = 0; row < panel.depth; ++row) {
    const float* src = weights + row * filters_ + panel.out.begin;
    float* dst = packed + row * panel.columns * kLanes;
    for_each_vector(panel.out.size(),
                    [&](Index i, auto lanes) { store(dst + i, lanes.load(src + i)); });
  }
}

PrefetchHint PanelLayout::get_prefetch(const Panel& panel, const float* kernel, Index tap) const {
  const float* weights = kernel + tap * group_channels_ * filters_;
  if (panel.diagonals || panel.depth != (transposed_ ? filters_ : group_channels_)) return {};
  if (!transposed_) return {weights + panel.out.begin, filters_, panel.depth};
  return {weights + panel.out.begin * filters_, kMaxNr, panel.out.size() * filters_ / kMaxNr};
}

void PanelLayout::pack_transposed(const Panel& panel, const float* weights, float* packed) const {
  for (int column = 0; column < panel.columns; ++column) {
    const Range channels = panel.out.chunk(column, kLanes);
    const float* src = weights + channels.begin % group_channels_ * filters_ + panel.in.begin;
    for_each_vector(panel.depth, [&](Index i, auto lanes) {
      Vec block[kLanes];
      KG_UNROLL for (int n = 0; n < kLanes; ++n) {
        block[n] = n < channels.size() ? lanes.load(src + n * filters_ + i) : Vec{};
      }
      transpose(block);
      KG_UNROLL for (int n = 0; n < kLanes; ++n) {
        if (i + n >= panel.depth) break;
        store(packed + ((i + n) * panel.columns + column) * kLanes, block[n]);
      }
    });
  }
}

void PanelLayout::unpack(const Panel& panel, const float* packed, Index tap, float* kernel) const {
  float* weights = kernel + tap * group_channels_ * filters_;
  if (panel.diagonals) {
    for_each_vector_view(panel, tap, [&](const DiagonalView& view, const auto& get_offset) {
      view.write(kernel, [&](int j) { return shuffle_xor(load(packed + get_offset(j)), j); });
    });
    return;
  }
  for (Index row = 0; row < panel.depth; ++row) {
    const float* src = packed + row * panel.columns * kLanes;
    float* dst = weights + row * filters_ + panel.out.begin;
    for_each_vector(panel.out.size(),
                    [&](Index i, auto lanes) { lanes.store(dst + i, load(src + i)); });
  }
}

}  // namespace keras_gesture::cpu
