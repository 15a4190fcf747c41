// Winograd convolution for ungrouped, spatially square kernels with ceil(size / stride) of 3 or 4,
// such as 3x3, or 7x7 with stride 2: tile transforms around a batch of 36 GEMMs. An output tile
// takes 36 multiplies per channel, filter and temporal tap instead of 144 or more. The time axis is
// not transformed, so identical input frames give identical output frames.
#include "cpu/conv_algorithms.h"
#include "cpu/epilogue.h"
#include "cpu/split_k.h"
#include "cpu/winograd_tiling.h"

namespace keras_gesture::cpu {
namespace {

// One matrix for each of the 36 transform points, padded to avoid cache set conflicts.
struct MatrixBatch {
  Index stride;
  WorkerScratch scratch;

  MatrixBatch(Device& device, Index size)
      : stride(round_up(size, 32) + 16), scratch(device, kGemmCount * stride) {}
};

// Scratch for all workers. At each point, outputs (tiles, filters) = inputs x weights.
struct Workspace {
  const PanelLayout panels;
  const Index width = panels[panels.size() - 1].columns * kLanes;  // The widest panel.
  const MatrixBatch inputs, weights, outputs;
  const float* zero;

  Workspace(Device& device, const WinogradTiling& plan, const Geometry& g, bool transposed)
      : panels(g, transposed),
        inputs(device, plan.max_rows() * plan.phases * plan.chunk_size),
        weights(device, plan.depth * width),
        outputs(device, plan.block_size * width),
        zero(allocate_zeros(device, kLanes)) {}
};

// One worker's transformed matrices, for one block of tiles and one panel of filters.
template <int PhaseTaps>
class Block {
 public:
  Block(const WinogradTiling& plan, const Workspace& ws, int worker, Index block,
        const Panel& panel)
      : plan_(plan),
        g_(plan.g),
        tiles_(plan.block(block)),
        panel_(panel),
        width_(panel.columns * kLanes),
        zero_(ws.zero),
        inputs_{ws.inputs.scratch[worker], ws.inputs.stride},
        weights_{ws.weights.scratch[worker], ws.weights.stride},
        outputs_{ws.outputs.scratch[worker], ws.outputs.stride} {}

  void transform_inputs(const float* x, Range channels) {
    const Index stride = plan_.phases * channels.size();
    depth_ = g_.window[0] * stride;
    plan_.for_each_sequence(tiles_, [&](const TileSequence& seq) {
      for (Index n = 0; n < seq.frames.size(); ++n) {
        rows_[seq.first_tile + n] = inputs_.data + (seq.first_row + n * g_.stride[0]) * stride;
      }
      for (Index phase = 0; phase < plan_.phases; ++phase) {
        transform_phase(x, channels, seq, phase, seq.first_row * stride + phase * channels.size());
      }
    });
  }

  // `packed` holds each tap's weights for `channels` input channels, in the panel layout.
  void transform_weights(const float* packed, Index channels) const {
    const Index size = channels * width_;
    for_each_phase([&](Index first, const Taps& taps) {
      for (Index i = 0; i < size; i += kLanes) {
        const auto load_fn = [&](int row, int column) {
          return load(taps[row][column] < 0 ? zero_ : packed + taps[row][column] * size + i);
        };
        transform_2d<FilterTransform<PhaseTaps>>(load_fn, weights_.make_storer(first * size + i));
      }
    });
  }

  void accumulate_kernel_grad(float* dkernel, Range channels) const {
    const Index tap_stride = g_.channels * g_.filters;
    for_each_phase([&](Index first, const Taps& taps) {
      for (Index c = 0; c < channels.size(); ++c) {
        for_each_column([&](Index i, Index filter, LaneMask lanes) {
          float* const base = dkernel + (channels.begin + c) * g_.filters + filter;
          const auto store_fn = [&](int row, int column, Vec value) {
            if (taps[row][column] < 0) return;
            float* const dst = base + taps[row][column] * tap_stride;
            lanes.store(dst, lanes.load(dst) + value);
          };
          const Index offset = (first * channels.size() + c) * width_ + i;
          transform_2d<OutputTransform<PhaseTaps>>(weights_.make_loader(offset), store_fn);
        });
      }
    });
  }

  void store_outputs(float* y, const Epilogue* epilogue) const {
    for_each_output([&](const TileOffsets& tile, Index i, Index frame, Index f, LaneMask lanes) {
      transform_2d<OutputTransform<kTileSize>>(outputs_.make_loader(i), [&](int h, int w, Vec sum) {
        if (tile.offsets[h][w] < 0) return;
        const Index j = frame + tile.offsets[h][w] + f;
        lanes.store(y + j, epilogue ? apply_epilogue(*epilogue, sum, f, j, lanes) : sum);
      });
    });
  }

  void transform_dy(const float* dy) const {
    for_each_output([&](const TileOffsets& tile, Index i, Index frame, Index f, LaneMask lanes) {
      transform_2d<FilterTransform<kTileSize>>(make_tile_loader(dy + frame + f, tile, lanes),
                                               outputs_.make_storer(i));
    });
  }

  // outputs = (or +=) inputs x weights.
  void run_forward_gemms(bool accumulate) const {
    float* outputs[kMaxBlockTiles];
    for (Index n = 0; n < tiles_.size(); ++n) outputs[n] = outputs_.data + n * width_;
    for (int point = 0; point < kGemmCount; ++point) {
      igemm_ukernel(get_panel(point), weights_.data + point * weights_.stride, get_lhs(),
                    {outputs, accumulate, nullptr, nullptr});
    }
  }

  // weights = transpose(inputs) x outputs.
  void run_kernel_grad_gemms() const {
    alignas(Vec) float scratch[kMaxBlockTiles * kMaxNr];
    for (int point = 0; point < kGemmCount; ++point) {
      float* const weights = weights_.data + point * weights_.stride;
      std::fill_n(weights, depth_ * width_, 0.0f);
      kernel_grad_ukernel(get_panel(point), get_lhs(), outputs_.data, width_, scratch, weights);
    }
  }

 private:
  static constexpr int kTileSize = kPoints + 1 - PhaseTaps;
  using Taps = Index[PhaseTaps][PhaseTaps];  // Flat kernel tap indices; negative if out of bounds.

  struct BatchView {
    float* data;
    Index stride;

    auto make_loader(Index i) const {
      return [src = data + i, stride = stride](int row, int column) {
        return load(src + (row * kPoints + column) * stride);
      };
    }
    template <class Lanes = NoMask>
    auto make_storer(Index i, Lanes lanes = {}) const {
      return [dst = data + i, stride = stride, lanes](int row, int column, Vec value) {
        lanes.store(dst + (row * kPoints + column) * stride, value);
      };
    }
  };

  auto make_tile_loader(const float* frame, const TileOffsets& tile, LaneMask lanes) const {
    return [=, &tile, zero = zero_](int row, int column) {
      return lanes.load(tile.offsets[row][column] < 0 ? zero : frame + tile.offsets[row][column]);
    };
  }

  void transform_phase(const float* x, Range channels, const TileSequence& seq, Index phase,
                       Index i) const {
    const TileOffsets tile(
        g_.input, g_.channels, seq.top * plan_.stride - g_.pad[1] + phase / plan_.stride,
        seq.left * plan_.stride - g_.pad[2] + phase % plan_.stride, plan_.stride);
    const Index first = seq.frames.begin * g_.stride[0] - g_.pad[0];
    const Index frame_size = g_.input[1] * g_.input[2] * g_.channels;
    for (Index t = first; t < first + plan_.get_row_count(seq.frames.size()); ++t) {
      for (Index c = 0; c < channels.size(); c += kLanes) {
        const LaneMask lanes(channels.size() - c);
        const auto store_fn =
            inputs_.make_storer(i + (t - first) * plan_.phases * channels.size() + c, lanes);
        if (t < 0 || t >= g_.input[0]) {
          for (int n = 0; n < kGemmCount; ++n) store_fn(n / kPoints, n % kPoints, Vec{});
          continue;
        }
        const float* frame = x + (seq.sample * g_.input[0] + t) * frame_size;
        transform_2d<InputTransform>(make_tile_loader(frame + channels.begin + c, tile, lanes),
                                     store_fn);
      }
    }
  }

  // Calls visit(index, tap indices) for each (temporal tap, phase) pair.
  template <class Visit>
  void for_each_phase(const Visit& visit) const {
    for (Index n = 0; n < g_.window[0] * plan_.phases; ++n) {
      const Coord phase = Coord::unravel(n, {1, plan_.stride, plan_.stride});
      const TileOffsets tile(g_.window, 1, phase.index[1], phase.index[2], plan_.stride);
      Taps taps;
      for (int row = 0; row < PhaseTaps; ++row) {
        for (int column = 0; column < PhaseTaps; ++column) {
          const Index tap = tile.offsets[row][column];
          taps[row][column] = tap < 0 ? tap : phase.sample * g_.window[1] * g_.window[2] + tap;
        }
      }
      visit(n, taps);
    }
  }

  // Calls visit(offset in a panel row, first filter, lanes) for each vector of the panel.
  template <class Visit>
  void for_each_column(const Visit& visit) const {
    for (Index i = 0; i < width_; i += kLanes) {
      visit(i, panel_.out.begin + i, LaneMask(panel_.out.size() - i));
    }
  }

  template <class Visit>
  void for_each_output(const Visit& visit) const {
    const Index frame_size = g_.output[1] * g_.output[2] * g_.filters;
    plan_.for_each_sequence(tiles_, [&](const TileSequence& seq) {
      const TileOffsets tile(g_.output, g_.filters, seq.top, seq.left, 1);
      for (Index n = 0; n < seq.frames.size(); ++n) {
        const Index frame = (seq.sample * g_.output[0] + seq.frames.begin + n) * frame_size;
        for_each_column([&](Index i, Index filter, LaneMask lanes) {
          visit(tile, (seq.first_tile + n) * width_ + i, frame, filter, lanes);
        });
      }
    });
  }

  // Selects the matrices of `point`: microkernels add in.begin and out.begin to each row pointer.
  Panel get_panel(int point) const {
    const Index in = point * inputs_.stride, out = point * outputs_.stride;
    return {{in, in + depth_}, {out, out + width_}, depth_, panel_.columns, 0};
  }
  IndirectionTile get_lhs() const { return {rows_, tiles_.size(), 1, 0, nullptr}; }

  const WinogradTiling& plan_;
  const Geometry& g_;
  const Range tiles_;
  const Panel& panel_;
  const Index width_;
  const float* const zero_;
  const BatchView inputs_, weights_, outputs_;
  const float* rows_[kMaxBlockTiles];
  Index depth_ = 0;
};

// At stride 1, the input gradient is a convolution of dy with the flipped, transposed kernel.
Geometry transpose_geometry(Geometry g) {
  std::swap(g.channels, g.filters), std::swap(g.input, g.output);
  for (int axis = 0; axis < 3; ++axis) g.pad[axis] = g.window[axis] - 1 - g.pad[axis];
  return g;
}

template <class Fn>
void dispatch_block(const WinogradTiling& plan, const Workspace& ws, int worker, Index block,
                    const Panel& panel, const Fn& fn) {
  plan.phase_taps == 3 ? fn(Block<3>(plan, ws, worker, block, panel))
                       : fn(Block<4>(plan, ws, worker, block, panel));
}

}  // namespace

bool try_winograd_conv(Device& device, const Geometry& g, const float* x, const float* kernel,
                       bool transposed, float* y, const Epilogue* epilogue) {
  const WinogradTiling plan{transposed ? transpose_geometry(g) : g};
  if (!plan.is_supported() || !plan.is_profitable()) return false;
  if (transposed && g.stride[0] * g.stride[1] > 1) return false;
  const Workspace ws(device, plan, g, transposed);
  const WorkerScratch packed(device, g.tap_count() * plan.chunk_size * ws.width);
  parallel_for(device, plan.blocks * ws.panels.size(), [&](Index task, int worker) {
    const Panel& panel = ws.panels[task / plan.blocks];
    dispatch_block(plan, ws, worker, task % plan.blocks, panel, [&](auto block) {
      for (Index chunk = 0; chunk < plan.chunks; ++chunk) {
        const Panel part{plan.channels(chunk), panel.out, plan.channels(chunk).size(),
                         panel.columns, 0};
        for (Index tap = 0; tap < g.tap_count(); ++tap) {
          ws.panels.pack(part, kernel, transposed ? g.tap_count() - 1 - tap : tap,
                         packed[worker] + tap * part.tap_stride());
        }
        block.transform_weights(packed[worker], part.depth);
        block.transform_inputs(x, part.in);
        block.run_forward_gemms(chunk > 0);
      }
      block.store_outputs(y, epilogue);
    });
  });
  return true;
}

// Each task reduces a slice of channels of one panel over one split of the blocks.
bool try_winograd_kernel_grad(Device& device, const Geometry& g, const float* x, const float* dy,
                              float* dkernel) {
  const WinogradTiling plan{g};
  if (!plan.is_supported() || !plan.is_profitable()) return false;
  const Workspace ws(device, plan, g, false);
  const SplitKBuffers partials(device, g, dkernel);
  const Index panels = ws.panels.size();
  const Index slices = get_split_count(device, partials.size() * panels, plan.chunks);
  parallel_for(device, partials.size() * g.tap_count(), [&](Index task, int) {
    const Index size = g.channels * g.filters;
    std::fill_n(partials[task / g.tap_count()] + task % g.tap_count() * size, size, 0.0f);
  });
  parallel_for(device, partials.size() * panels * slices, [&](Index task, int worker) {
    const Coord coord = Coord::unravel(task, {partials.size(), panels, slices});
    const Range blocks = Range{0, plan.blocks}.split(coord.index[0], partials.size());
    const Range chunks = Range{0, plan.chunks}.split(coord.index[2], slices);
    for (Index n = blocks.begin; n < blocks.end; ++n) {
      dispatch_block(plan, ws, worker, n, ws.panels[coord.index[1]], [&](auto block) {
        block.transform_dy(dy);
        for (Index chunk = chunks.begin; chunk < chunks.end; ++chunk) {
          block.transform_inputs(x, plan.channels(chunk));
          block.run_kernel_grad_gemms();
          block.accumulate_kernel_grad(partials[coord.index[0]], plan.channels(chunk));
        }
      });
    }
  });
  partials.reduce();
  return true;
}

}  // namespace keras_gesture::cpu
