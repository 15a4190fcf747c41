// Fused multi-tensor SGD and Adam updates, in one pass over each parameter.
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace keras_gesture::cpu {
namespace {

constexpr Index kChunkSize = 8 << 10;

// Adds get_delta(parameter, offset, lanes) to each vector of each parameter.
template <class Delta>
void apply_update(Device& device, const std::vector<Parameter>& params, const Delta& get_delta) {
  std::vector<std::pair<const Parameter*, Range>> chunks;
  for (const Parameter& param : params) {
    for (Index n = 0; n < ceil_div(param.size, kChunkSize); ++n) {
      chunks.push_back({&param, Range{0, param.size}.chunk(n, kChunkSize)});
    }
  }
  parallel_for(device, chunks.size(), [&](Index task, int) {
    const Parameter param = *chunks[task].first;
    const Range range = chunks[task].second;
    for_each_vector(range.size(), [=](Index n, auto lanes) {
      const Index i = range.begin + n;
      lanes.store(param.values + i, lanes.load(param.values + i) + get_delta(param, i, lanes));
    });
  });
}

}  // namespace

void apply_sgd(Device& device, const std::vector<Parameter>& params, float lr, float momentum,
               bool nesterov) {
  apply_update(device, params, [=](const Parameter& param, Index i, auto lanes) {
    const Vec step = lanes.load(param.gradient + i) * lr;
    const Vec velocity = lanes.load(param.moments[0] + i) * momentum - step;
    lanes.store(param.moments[0] + i, velocity);
    return nesterov ? velocity * momentum - step : velocity;
  });
}

void apply_adam(Device& device, const std::vector<Parameter>& params, float lr,
                float one_minus_beta1, float one_minus_beta2, float epsilon) {
  apply_update(device, params, [=](const Parameter& param, Index i, auto lanes) {
    const Vec gradient = lanes.load(param.gradient + i);
    Vec m = lanes.load(param.moments[0] + i), v = lanes.load(param.moments[1] + i);
    m += (gradient - m) * one_minus_beta1;
    v += (gradient * gradient - v) * one_minus_beta2;
    lanes.store(param.moments[0] + i, m), lanes.store(param.moments[1] + i, v);
    return -(m * lr) / (vector_sqrt(v) + epsilon);
  });
}

}  // namespace keras_gesture::cpu
