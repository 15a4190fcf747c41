// Deterministic split-K reduction for kernel gradients, where K runs over output positions. The
// split count depends only on the shapes, and the partial sums are added in a fixed order.
#pragma once

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace keras_gesture::cpu {

class SplitKBuffers {
 public:
  // A large kernel gets one split, because its taps and channels provide enough parallelism.
  SplitKBuffers(Device& device, const Geometry& g, float* dkernel)
      : size_(g.tap_count() * g.channels / g.groups * g.filters),
        count_(std::clamp<Index>(std::min(g.position_count() / kMinK, kBudget / size_), 1, kMax)),
        dkernel_(dkernel),
        scratch_(device.allocate((count_ - 1) * size_)) {}

  Index size() const { return count_; }
  float* operator[](Index n) const { return n ? scratch_ + (n - 1) * size_ : dkernel_; }

  void reduce() const {
    for (Index n = 1; n < count_; ++n) {
      for_each_vector(size_, [&, src = (*this)[n]](Index i, auto lanes) {
        lanes.store(dkernel_ + i, lanes.load(dkernel_ + i) + lanes.load(src + i));
      });
    }
  }

 private:
  static constexpr Index kMinK = 1024, kMax = 16, kBudget = 1 << 20;
  Index size_, count_;
  float *dkernel_, *scratch_;
};

}  // namespace keras_gesture::cpu
