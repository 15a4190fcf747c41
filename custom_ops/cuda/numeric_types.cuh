// Storage types and vectors of adjacent channels. Arithmetic is always float32. No CUDA toolkit
// header is included, because NVRTC may be installed without them.
#pragma once

namespace keras_gesture::cuda {

struct Float32 {
  float value;

  __device__ float to_float() const { return value; }
  __device__ void from_float(float src) { value = src; }
};

struct Float16 {
  unsigned short bits;

#ifdef __CUDACC__
  __device__ float to_float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
  __device__ void from_float(float src) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(src)); }
#else  // Host build, used by the tests.
  float to_float() const { return __builtin_bit_cast(_Float16, bits); }
  void from_float(float x) { bits = __builtin_bit_cast(unsigned short, static_cast<_Float16>(x)); }
#endif
};

struct BFloat16 {
  unsigned short bits;

  __device__ float to_float() const { return __uint_as_float(static_cast<unsigned>(bits) << 16); }
  // Rounds to nearest, ties to even.
  __device__ void from_float(float src) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(src));
#else
    const unsigned float_bits = __float_as_uint(src);
    bits = src != src ? 0x7fc0 : (float_bits + 0x7fff + (float_bits >> 16 & 1)) >> 16;
#endif
  }
};

// `V` channels in the storage type, loaded or stored with one instruction.
template <class T, int V>
struct alignas(sizeof(T) * V) Packed {
  T values[V];

  __device__ static Packed load(const T* src) { return *reinterpret_cast<const Packed*>(src); }
};

// `V` channels as float32 in registers.
template <int V>
struct Fragment {
  float values[V] = {};

  Fragment() = default;

  template <class T>
  __device__ Fragment(const Packed<T, V>& stored) {
    for (int n = 0; n < V; ++n) values[n] = stored.values[n].to_float();
  }

  template <class T>
  __device__ void store(T* dst) const {
    Packed<T, V> stored;
    for (int n = 0; n < V; ++n) stored.values[n].from_float(values[n]);
    *reinterpret_cast<Packed<T, V>*>(dst) = stored;
  }

  __device__ void atomic_add(float* dst) const {
#if __CUDA_ARCH__ >= 900 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1201
    if constexpr (V == 4) {
      asm volatile("red.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(dst), "f"(values[0]),
                   "f"(values[1]), "f"(values[2]), "f"(values[3]));
    } else
#endif
      for (int n = 0; n < V; ++n) atomicAdd(dst + n, values[n]);
  }

  __device__ void add_scaled(float factor, const Fragment& other) {
    for (int n = 0; n < V; ++n) values[n] += factor * other.values[n];
  }

  __device__ Fragment operator*(Fragment other) const {
    for (int n = 0; n < V; ++n) other.values[n] *= values[n];
    return other;
  }

  __device__ float dot(const Fragment& other) const {
    float sum = values[0] * other.values[0];
    for (int n = 1; n < V; ++n) sum += values[n] * other.values[n];
    return sum;
  }
};

}  // namespace keras_gesture::cuda
