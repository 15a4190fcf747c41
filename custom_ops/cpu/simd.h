// Portable SIMD vector for AVX-512, AVX2, NEON and SSE, based on the GCC/Clang vector extension.
#pragma once

#include <cstring>
#include <utility>

#if defined(__SSE__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define KG_FORCE_INLINE inline __attribute__((always_inline))
#define KG_UNROLL _Pragma("GCC unroll 16")

namespace keras_gesture::cpu {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using IntVec = int __attribute__((vector_size(4 * kLanes)));
using LaneSeq = std::make_integer_sequence<int, kLanes>;

template <int... Lane>
KG_FORCE_INLINE IntVec iota(std::integer_sequence<int, Lane...>) {
  return IntVec{Lane...};
}

KG_FORCE_INLINE Vec splat(float value) { return value - Vec{}; }

KG_FORCE_INLINE Vec load(const float* src) {
  Vec value;
  std::memcpy(&value, src, sizeof value);
  return value;
}

KG_FORCE_INLINE void store(float* dst, Vec value) { std::memcpy(dst, &value, sizeof value); }

KG_FORCE_INLINE Vec vector_sqrt(Vec value) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, value);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(value);
#elif defined(__SSE__)
  return _mm_sqrt_ps(value);
#elif defined(__aarch64__)
  return vsqrtq_f32(value);
#else
  for (int lane = 0; lane < kLanes; ++lane) value[lane] = __builtin_sqrtf(value[lane]);
  return value;
#endif
}

// Masked loads and stores of the first `count` lanes; the other lanes load as zero.
class LaneMask {
 public:
  explicit LaneMask(long long count) : count_(count < kLanes ? count : kLanes) {}

#if defined(__AVX512F__)
  KG_FORCE_INLINE Vec load(const float* src) const { return _mm512_maskz_loadu_ps(mask(), src); }
  KG_FORCE_INLINE void store(float* dst, Vec value) const {
    _mm512_mask_storeu_ps(dst, mask(), value);
  }
#else
  KG_FORCE_INLINE Vec load(const float* src) const {
#if defined(__AVX2__)
    return _mm256_maskload_ps(src, (__m256i)(iota(LaneSeq{}) < count_));
#else
    if (count_ == kLanes) return cpu::load(src);
    return Vec{count_ > 0 ? src[0] : 0.0f, count_ > 1 ? src[1] : 0.0f, count_ > 2 ? src[2] : 0.0f,
               0.0f};
#endif
  }
  KG_FORCE_INLINE void store(float* dst, Vec value) const {
    if (count_ == kLanes) return cpu::store(dst, value);
    for (int lane = 0; lane < count_; ++lane) dst[lane] = value[lane];
  }
#endif

 private:
  KG_FORCE_INLINE unsigned mask() const { return (1u << count_) - 1; }
  int count_;
};

// Unmasked counterpart of LaneMask.
struct NoMask {
  KG_FORCE_INLINE Vec load(const float* src) const { return cpu::load(src); }
  KG_FORCE_INLINE void store(float* dst, Vec value) const { cpu::store(dst, value); }
};

// Calls body(start, lanes) for each vector of [0, count).
template <class Body>
KG_FORCE_INLINE void for_each_vector(long long count, const Body& body) {
  long long start = 0;
  for (; start + kLanes <= count; start += kLanes) body(start, NoMask{});
  if (start < count) body(start, LaneMask(count - start));
}

// result[lane] = value[lane ^ mask]
KG_FORCE_INLINE Vec shuffle_xor(Vec value, int mask) {
#if defined(__clang__)
  Vec result;
  KG_UNROLL for (int lane = 0; lane < kLanes; ++lane) result[lane] = value[lane ^ mask];
  return result;
#else
  return __builtin_shuffle(value, iota(LaneSeq{}) ^ mask);
#endif
}

KG_FORCE_INLINE float reduce_sum(Vec value) {
  KG_UNROLL for (int bit = kLanes / 2; bit > 0; bit /= 2) value += shuffle_xor(value, bit);
  return value[0];
}

// Selects lanes by index from the concatenation of a and b.
template <int... Lane>
KG_FORCE_INLINE Vec shuffle(Vec a, Vec b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Lane...);
#else
  return __builtin_shuffle(a, b, IntVec{Lane...});
#endif
}

// Interleaves a and b, starting at lane `First`.
template <int First, int... Lane>
KG_FORCE_INLINE Vec zip(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
  return shuffle<(First + Lane / 2 + Lane % 2 * kLanes)...>(a, b);
}

// Deinterleaves: every second lane of the concatenation of a and b, starting at lane `First`.
template <int First, int... Lane>
KG_FORCE_INLINE Vec unzip(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
  return shuffle<(First + 2 * Lane)...>(a, b);
}

KG_FORCE_INLINE void transpose(Vec (&matrix)[kLanes]) {
  KG_UNROLL for (int round = 1; round < kLanes; round *= 2) {
    Vec zipped[kLanes];
    KG_UNROLL for (int row = 0; row < kLanes / 2; ++row) {
      zipped[2 * row] = zip<0>(matrix[row], matrix[row + kLanes / 2], LaneSeq{});
      zipped[2 * row + 1] = zip<kLanes / 2>(matrix[row], matrix[row + kLanes / 2], LaneSeq{});
    }
    KG_UNROLL for (int row = 0; row < kLanes; ++row) matrix[row] = zipped[row];
  }
}

}  // namespace keras_gesture::cpu
