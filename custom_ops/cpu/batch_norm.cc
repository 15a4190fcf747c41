// Training batch normalization with a fused shortcut and ReLU; two passes forward and two backward.
#include <cmath>

#include "cpu/epilogue.h"

namespace keras_gesture::cpu {
namespace {

constexpr Index kBlockRows = 8;  // Rows per load of the per-channel constants.
constexpr Index kSplitFloats = 32 << 10, kMaxSplits = 64;
constexpr Index kPilotRows = 16;

// A (rows, channels) matrix whose split into tasks depends only on its shape.
class BlockedMatrix {
 public:
  BlockedMatrix(Device& device, const NormParams& norm)
      : device_(device),
        rows_(norm.rows),
        channels_(norm.channels),
        splits_(std::clamp<Index>(rows_ * channels_ / kSplitFloats, 1, kMaxSplits)) {}

  // Calls visit(split, first channel, lanes, range of flat offsets to step through by `channels`).
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    parallel_for(device_, splits_, [&](Index split, int) {
      const Index channels = channels_;
      const Range owned = Range{0, rows_}.split(split, splits_);
      for (Index row = owned.begin; row < owned.end; row += kBlockRows) {
        const Index end = std::min(row + kBlockRows, owned.end) * channels;
        for_each_vector(channels, [&](Index c, auto lanes) {
          visit(split, c, lanes, Range{row * channels + c, end});
        });
      }
    });
  }

  // Sums the pairs from terms(channel, lanes, block), then calls fn(channel, sum 0, sum 1).
  template <class Terms, class Fn>
  void reduce(const Terms& terms, const Fn& fn) const {
    const Index stride = round_up(channels_, 16);
    float* sums = allocate_filled(device_, 2 * splits_ * stride, 0);
    for_each_block([&](Index split, Index c, auto lanes, Range block) {
      float* dst = sums + 2 * split * stride + c;
      for (const Vec& term : terms(c, lanes, block)) {
        store(dst, load(dst) + term);
        dst += stride;
      }
    });
    for (Index c = 0; c < channels_; ++c) {
      double totals[2] = {};
      for (Index n = 0; n < 2 * splits_; ++n) totals[n % 2] += sums[n * stride + c];
      fn(c, totals[0], totals[1]);
    }
  }

 private:
  Device& device_;
  Index rows_, channels_, splits_;
};

// Column-wise traversal defeats the hardware prefetcher, so each access prefetches in software.
struct Prefetcher {
  Index distance;

  explicit Prefetcher(Index channels) : distance(std::max<Index>(kBlockRows * channels, 1024)) {}
  template <class Lanes>
  KG_FORCE_INLINE Vec load(const float* data, Index i, Lanes lanes) const {
    __builtin_prefetch(data + i + distance, 0, 2);
    return lanes.load(data + i);
  }
  template <class Lanes>
  KG_FORCE_INLINE void store(float* data, Index i, Lanes lanes, Vec value) const {
    __builtin_prefetch(data + i + distance, 0, 2);
    lanes.store(data + i, value);
  }
};

struct SumPair {
  Vec terms[2] = {};
  const Vec* begin() const { return terms; }
  const Vec* end() const { return terms + 2; }
};

const float* compute_scales(Device& device, const NormParams& norm, const float* variance) {
  float* scale = device.allocate(norm.channels);
  for (Index c = 0; c < norm.channels; ++c) {
    scale[c] = norm.gamma[c] / std::sqrt(variance[c] + norm.epsilon);
  }
  return scale;
}

}  // namespace

void batch_norm(Device& device, const NormParams& norm, const float* x, const float* shortcut,
                float* y, float* mean, float* variance) {
  const BlockedMatrix matrix(device, norm);
  const Prefetcher prefetcher(norm.channels);
  const Index channels = norm.channels, pilot_rows = std::min(norm.rows, kPilotRows);
  const double count = std::max<Index>(norm.rows, 1);
  // Shift by an estimate of the mean to avoid catastrophic cancellation in the variance.
  std::fill_n(mean, channels, 0.0f);
  for (Index n = 0; n < pilot_rows; ++n) {
    const float* row = x + Range{0, norm.rows}.split(2 * n + 1, 2 * pilot_rows).begin * channels;
    for (Index c = 0; c < channels; ++c) mean[c] += row[c] / pilot_rows;
  }
  matrix.reduce(
      [=](Index c, auto lanes, Range block) {
        const Vec estimate = lanes.load(mean + c);
        SumPair sums;
        for (Index i = block.begin; i < block.end; i += channels) {
          const Vec centered = prefetcher.load(x, i, lanes) - estimate;
          sums.terms[0] += centered, sums.terms[1] += centered * centered;
        }
        return sums;
      },
      [&](Index c, double sum, double squares) {
        const double error = sum / count;
        mean[c] += error;
        variance[c] = std::max(squares / count - error * error, 0.0);
      });

  const float* scale = compute_scales(device, norm, variance);
  matrix.for_each_block([=](Index, Index c, auto lanes, Range block) {
    const Vec center = lanes.load(mean + c), gain = lanes.load(scale + c);
    const Vec beta = lanes.load(norm.beta + c);
    const ClampBounds bounds = norm.bounds;
    for (Index i = block.begin; i < block.end; i += channels) {
      Vec value = (prefetcher.load(x, i, lanes) - center) * gain + beta;
      if (shortcut) value += prefetcher.load(shortcut, i, lanes);
      prefetcher.store(y, i, lanes, clamp(value, bounds));
    }
  });
}

void batch_norm_grad(Device& device, const NormParams& norm, const float* x, const float* mean,
                     const float* variance, const float* dy, float* dx, float* dgamma,
                     float* dbeta) {
  const BlockedMatrix matrix(device, norm);
  const Prefetcher prefetcher(norm.channels);
  const Index channels = norm.channels;
  const float* scale = compute_scales(device, norm, variance);
  // Calls visit(offset, x - mean, dy masked by the ReLU). Recomputing y is cheaper than loading it.
  const auto for_each_row = [=](Index c, auto lanes, Range block, const auto& visit) {
    const Vec center = lanes.load(mean + c), gain = lanes.load(scale + c);
    const Vec beta = lanes.load(norm.beta + c);
    const Vec low = splat(norm.bounds.min), high = splat(norm.bounds.max);
    for (Index i = block.begin; i < block.end; i += channels) {
      const Vec centered = prefetcher.load(x, i, lanes) - center, value = centered * gain + beta;
      const Vec upstream = prefetcher.load(dy, i, lanes);
      const IntVec saturated = (value <= low) | (value >= high);
      visit(i, centered, saturated ? Vec{} : upstream);
    }
  };

  float *mean_grad = device.allocate(channels), *projection = device.allocate(channels);
  matrix.reduce(
      [=](Index c, auto lanes, Range block) {
        SumPair sums;
        for_each_row(c, lanes, block, [&](Index, Vec centered, Vec grad) {
          sums.terms[0] += grad, sums.terms[1] += grad * centered;
        });
        return sums;
      },
      [&](Index c, double sum, double products) {
        const double var_eps = variance[c] + norm.epsilon;
        dbeta[c] = sum, dgamma[c] = products / std::sqrt(var_eps);
        mean_grad[c] = sum / norm.rows, projection[c] = products / norm.rows / var_eps;
      });
  matrix.for_each_block([=](Index, Index c, auto lanes, Range block) {
    const Vec bias = lanes.load(mean_grad + c), slope = lanes.load(projection + c);
    const Vec gain = lanes.load(scale + c);
    for_each_row(c, lanes, block, [&](Index i, Vec centered, Vec grad) {
      prefetcher.store(dx, i, lanes, (grad - bias - centered * slope) * gain);
    });
  });
}

void update_moving_average(Index size, float momentum, const float* old, const float* x, float* y) {
  for (Index n = 0; n < size; ++n) y[n] = old[n] * momentum + x[n] * (1 - momentum);
}

Epilogue fold_batch_norm(Device& device, const NormParams& norm, const float* bias,
                         const float* mean, const float* variance) {
  float* shift = device.allocate(norm.channels);
  const float* scale = norm.gamma ? compute_scales(device, norm, variance)
                                  : allocate_filled(device, norm.channels, 1);
  for (Index c = 0; c < norm.channels; ++c) {
    shift[c] = bias ? bias[c] : 0.0f;
    if (norm.gamma) shift[c] = (shift[c] - mean[c]) * scale[c] + norm.beta[c];
  }
  return {scale, shift, nullptr, norm.bounds};
}

}  // namespace keras_gesture::cpu
