// Per-sample standardization to zero mean and unit variance; two passes forward and two backward.
#include <cmath>
#include <numeric>

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace keras_gesture::cpu {
namespace {

constexpr Index kChunk = 8 << 10;

// Splits each sample into chunks whose boundaries depend only on the shape.
struct ChunkedBatch {
  Device& device;
  const Index batch, size, splits = ceil_div(size, kChunk);

  // Calls visit(chunk index, sample, flat offset, element count).
  template <class Visit>
  void for_each(const Visit& visit) const {
    parallel_for(device, batch * splits, [&](Index n, int) {
      const Range range = Range{0, size}.chunk(n % splits, kChunk);
      visit(n, n / splits, n / splits * size + range.begin, range.size());
    });
  }
};

template <class Term>
KG_FORCE_INLINE float sum_terms(Index count, const Term& term) {
  Vec sum = {};
  for_each_vector(count, [&](Index i, auto lanes) { sum += term(i, lanes); });
  return reduce_sum(sum);
}

}  // namespace

void standardize(Device& device, Index batch, Index size, float epsilon, const float* x, float* y,
                 float* scale) {
  const ChunkedBatch chunks{device, batch, size};
  float* means = device.allocate(batch * chunks.splits);
  float* squares = device.allocate(batch * chunks.splits);
  // Center each chunk on its own mean to avoid catastrophic cancellation in the variance.
  chunks.for_each([=](Index n, Index, Index first, Index count) {
    const float* src = x + first;
    const float mean =
        sum_terms(count, [=](Index i, auto lanes) { return lanes.load(src + i); }) / count;
    means[n] = mean,
    squares[n] = sum_terms(count, [=](Index i, auto lanes) {
      const Vec centered = lanes.load(src + i) - mean;
      return iota(LaneSeq{}) < static_cast<int>(count - i) ? centered * centered : Vec{};
    });
  });
  float* center = device.allocate(batch);
  for (Index sample = 0; sample < batch; ++sample) {
    const Index first = sample * chunks.splits;
    const auto count = [&](Index n) -> double { return Range{0, size}.chunk(n, kChunk).size(); };
    double mean = 0, sum = 0;
    for (Index n = 0; n < chunks.splits; ++n) mean += means[first + n] * count(n) / size;
    for (Index n = 0; n < chunks.splits; ++n) {
      sum += squares[first + n] + count(n) * std::pow(means[first + n] - mean, 2);
    }
    center[sample] = mean, scale[sample] = 1 / std::sqrt(sum / size + epsilon);
  }
  chunks.for_each([=](Index, Index sample, Index first, Index count) {
    const float mean = center[sample], gain = scale[sample];
    for_each_vector(count, [=](Index i, auto lanes) {
      lanes.store(y + first + i, (lanes.load(x + first + i) - mean) * gain);
    });
  });
}

void standardize_grad(Device& device, Index batch, Index size, const float* y, const float* scale,
                      const float* dy, float* dx) {
  const ChunkedBatch chunks{device, batch, size};
  float *dy_sums = device.allocate(batch * chunks.splits),
        *dots = device.allocate(batch * chunks.splits);
  chunks.for_each([=](Index n, Index, Index first, Index count) {
    dy_sums[n] = sum_terms(count, [=](Index i, auto lanes) { return lanes.load(dy + first + i); });
    dots[n] = sum_terms(count, [=](Index i, auto lanes) {
      return lanes.load(dy + first + i) * lanes.load(y + first + i);
    });
  });
  for (Index first = 0; first < batch * chunks.splits; first += chunks.splits) {
    for (float* sums : {dy_sums + first, dots + first}) {
      *sums = std::accumulate(sums, sums + chunks.splits, 0.0) / size;
    }
  }
  chunks.for_each([=](Index, Index sample, Index first, Index count) {
    const float bias = dy_sums[sample * chunks.splits], slope = dots[sample * chunks.splits],
                gain = scale[sample];
    for_each_vector(count, [=](Index i, auto lanes) {
      const Vec grad = lanes.load(dy + first + i);
      lanes.store(dx + first + i, (grad - bias - lanes.load(y + first + i) * slope) * gain);
    });
  });
}

}  // namespace keras_gesture::cpu
