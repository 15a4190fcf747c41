// Single-pass input normalization, from uint8 or float pixels to three float channels.
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace keras_gesture::cpu {
namespace {

using Bytes = unsigned char __attribute__((vector_size(kLanes)));
using Shorts = unsigned short __attribute__((vector_size(2 * kLanes)));

KG_FORCE_INLINE Vec load_floats(const float* src) { return load(src); }
KG_FORCE_INLINE Vec load_floats(const unsigned char* src) {
  Bytes bytes;
  std::memcpy(&bytes, src, sizeof bytes);
  const Shorts shorts = __builtin_convertvector(bytes, Shorts);  // GCC vectorizes only 2x widening.
  return __builtin_convertvector(__builtin_convertvector(shorts, IntVec), Vec);
}

// Vector `N` of the three that result from repeating each lane of `gray` three times.
template <int N, int... Lane>
KG_FORCE_INLINE Vec repeat3(Vec gray, std::integer_sequence<int, Lane...>) {
  return shuffle<(N * kLanes + Lane) / 3 ...>(gray, gray);
}

}  // namespace

template <class Pixel>
void normalize(Device& device, const NormalizeParams& params, const Pixel* x, float* y) {
  const Index channels = params.channels, vector_count = params.pixel_count / kLanes;
  Vec mean[3], scale[3];
  for (int n = 0; n < 3 * kLanes; ++n) {
    mean[n / kLanes][n % kLanes] = params.mean[n % 3];
    scale[n / kLanes][n % kLanes] = params.scale[n % 3];
  }
  parallel_for_rows(device, vector_count, 3 * kLanes, [=](Range range) {
    for (Index pixel = range.begin * kLanes; pixel < range.end * kLanes; pixel += kLanes) {
      const Pixel* src = x + pixel * channels;
      const Vec first = load_floats(src);
      const bool gray = channels == 1;
      const Vec values[3] = {gray ? repeat3<0>(first, LaneSeq{}) : first,
                             gray ? repeat3<1>(first, LaneSeq{}) : load_floats(src + kLanes),
                             gray ? repeat3<2>(first, LaneSeq{}) : load_floats(src + 2 * kLanes)};
      KG_UNROLL for (int n = 0; n < 3; ++n) {
        store(y + 3 * pixel + n * kLanes, (values[n] - mean[n]) * scale[n]);
      }
    }
  });
  for (Index i = 3 * vector_count * kLanes; i < 3 * params.pixel_count; ++i) {
    y[i] = (x[i * channels / 3] - params.mean[i % 3]) * params.scale[i % 3];
  }
}

template void normalize(Device&, const NormalizeParams&, const float*, float*);
template void normalize(Device&, const NormalizeParams&, const unsigned char*, float*);

}  // namespace keras_gesture::cpu
