// ShuffleNet's concat, channel shuffle and split, fused. tf.stack copies one float at a time.
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace keras_gesture::cpu {
namespace {

// Calls visit(offset in a and b, lanes, part index, offset in the part, low lanes, high lanes).
template <class Visit>
void for_each_pair(Device& device, const InterleaveShape& shape, const Visit& visit) {
  const Index width = shape.channels / shape.parts;
  parallel_for_rows(device, shape.rows, 2 * shape.channels, [=](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      for (Index part = 0; part < shape.parts; ++part) {
        const Index src = row * shape.channels + part * width, dst = 2 * row * width;
        Index c = 0;
        for (; c + kLanes <= width; c += kLanes) {
          visit(src + c, NoMask{}, part, dst + 2 * c, NoMask{}, NoMask{});
        }
        if (const Index tail = width - c) {
          visit(src + c, LaneMask(tail), part, dst + 2 * c, LaneMask(2 * tail),
                LaneMask(std::max<Index>(2 * tail - kLanes, 0)));
        }
      }
    }
  });
}

}  // namespace

void interleave(Device& device, const InterleaveShape& shape, const float* a, const float* b,
                float* const* y) {
  for_each_pair(device, shape, [=](Index i, auto lanes, Index n, Index dst, auto low, auto high) {
    const Vec first = lanes.load(a + i), second = lanes.load(b + i);
    low.store(y[n] + dst, zip<0>(first, second, LaneSeq{}));
    high.store(y[n] + dst + kLanes, zip<kLanes / 2>(first, second, LaneSeq{}));
  });
}

void interleave_grad(Device& device, const InterleaveShape& shape, const float* const* dy,
                     float* da, float* db) {
  for_each_pair(device, shape, [=](Index i, auto lanes, Index n, Index src, auto low, auto high) {
    const Vec first = low.load(dy[n] + src), second = high.load(dy[n] + src + kLanes);
    lanes.store(da + i, unzip<0>(first, second, LaneSeq{}));
    lanes.store(db + i, unzip<1>(first, second, LaneSeq{}));
  });
}

}  // namespace keras_gesture::cpu
