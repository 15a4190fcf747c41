// Winograd F(M, R) transforms on six interpolation points (Lavin and Gray, 2016).
//
// Toom-Cook multiplies two polynomials by evaluating both at six points, multiplying the values and
// interpolating. Convolution is the transpose. With R taps, M = 7 - R outputs and six inputs:
//   y       = OutputTransform<M>(FilterTransform<R>(kernel) * InputTransform(x))
//   dkernel = OutputTransform<R>(FilterTransform<M>(dy) * InputTransform(x))
// The points are 0, ±kPointA, ±kPointB and infinity, where the value is the leading coefficient.
#pragma once

#include "cpu/simd.h"

namespace keras_gesture::cpu {

constexpr int kPoints = 6;
constexpr float kPointA = 0.625f, kPointB = 1.5f;  // Close to 1, so that their powers are too.

constexpr float power(float base, int exponent) {
  return exponent ? base * power(base, exponent - 1) : 1;
}

template <int N>
struct FilterTransform {
  static constexpr int kIn = N, kOut = kPoints;

  KG_FORCE_INLINE static void apply(const Vec (&c)[kIn], Vec (&v)[kOut]) {
    v[0] = c[0], v[5] = c[N - 1];
    apply_pair(c, kPointA, v + 1), apply_pair(c, kPointB, v + 3);
  }

  KG_FORCE_INLINE static void apply_pair(const Vec (&c)[kIn], float point, Vec* v) {
    Vec halves[2] = {c[0], c[1]};  // Even terms, and odd terms divided by `point`.
    KG_UNROLL for (int n = 2; n < N; ++n) halves[n % 2] += power(point, n - n % 2) * c[n];
    v[0] = halves[0] + point * halves[1], v[1] = halves[0] - point * halves[1];
  }
};

// The transpose of FilterTransform (polynomial evaluation).
template <int N>
struct OutputTransform {
  static constexpr int kIn = kPoints, kOut = N;

  KG_FORCE_INLINE static void apply(const Vec (&v)[kIn], Vec (&c)[kOut]) {
    const Vec pair_a[2] = {v[1] + v[2], v[1] - v[2]}, pair_b[2] = {v[3] + v[4], v[3] - v[4]};
    KG_UNROLL for (int n = 0; n < N; ++n) {
      c[n] = power(kPointA, n) * pair_a[n % 2] + power(kPointB, n) * pair_b[n % 2];
    }
    c[0] += v[0], c[N - 1] += v[5];
  }
};

// The transpose of interpolation: each output weights the inputs by a Lagrange basis polynomial.
struct InputTransform {
  static constexpr int kIn = kPoints, kOut = kPoints;

  KG_FORCE_INLINE static void apply(const Vec (&x)[kIn], Vec (&v)[kOut]) {
    constexpr float a = kPointA * kPointA, b = kPointB * kPointB;
    v[0] = x[0] - (a + b) / (a * b) * x[2] + 1 / (a * b) * x[4];
    v[5] = x[5] - (a + b) * x[3] + a * b * x[1];
    apply_pair(x, kPointA, b, v + 1), apply_pair(x, kPointB, a, v + 3);
  }

  KG_FORCE_INLINE static void apply_pair(const Vec (&x)[kIn], float point, float other, Vec* v) {
    const float scale = 1 / (2 * point * point * (point * point - other));
    const Vec even = scale * (x[4] - other * x[2]), odd = x[3] - other * x[1];
    v[0] = even + scale * point * odd, v[1] = even - scale * point * odd;
  }
};

// Transforms columns, then rows: from load_fn(row, column) to store_fn(row, column, value).
template <class Transform, class Load, class Store>
KG_FORCE_INLINE void transform_2d(const Load& load_fn, const Store& store_fn) {
  Vec temp[Transform::kOut][Transform::kIn], in[Transform::kIn], out[Transform::kOut];
  for (int col = 0; col < Transform::kIn; ++col) {
    KG_UNROLL for (int row = 0; row < Transform::kIn; ++row) in[row] = load_fn(row, col);
    Transform::apply(in, out);
    KG_UNROLL for (int row = 0; row < Transform::kOut; ++row) temp[row][col] = out[row];
  }
  for (int row = 0; row < Transform::kOut; ++row) {
    Transform::apply(temp[row], out);
    KG_UNROLL for (int col = 0; col < Transform::kOut; ++col) store_fn(row, col, out[col]);
  }
}

}  // namespace keras_gesture::cpu
