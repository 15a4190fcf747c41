// CUDA entry points for deformable convolution. All take (slice, x, offsets, kernel) first.
//
// `sample_*` is im2col: it writes `columns`, (groups, positions, taps, channels / groups), the
// layout for a batched GEMM with the kernel. `link_*` (binning) followed by `unsample_*` (col2im)
// backpropagates dcolumns to x and the offsets. The caller runs the GEMMs with cuBLAS:
//   y = columns x kernel        dcolumns = dy x kernel^T        dkernel += columns^T x dy
// The depthwise kernels (`depthwise_*`, `undepthwise_*`) are fully fused and need no columns.
#include "cuda/backward.cuh"
#include "cuda/forward.cuh"

namespace keras_gesture::cuda {

// Selects 4-channel vectors with 32-bit voxel indices; the fallback is scalar with 64-bit indices.
template <bool Depthwise, class... T>
__device__ bool can_vectorize(const Geometry& g, const T*... tensors) {
  const bool aligned = (... && (reinterpret_cast<Index>(tensors) % (4 * sizeof(T)) == 0));
  const bool divisible =
      g.channels / g.offset_groups % 4 == 0 && (Depthwise || g.channels / g.groups % 4 == 0);
  return aligned && divisible &&
         (g.input_volume() | g.channels | g.tap_count()) < Stencil<int>::kMaxVoxels;
}

template <bool Depthwise, class T>
__device__ void forward(const ConvSlice& s, const T* x, const float* offsets, const T* kernel,
                        T* out) {
  if (can_vectorize<Depthwise>(s.geometry, x, kernel, out)) {
    im2col<Depthwise, 4, int>(s, x, offsets, kernel, out);
  } else {
    im2col<Depthwise, 1, Index>(s, x, offsets, kernel, out);
  }
}

template <bool Depthwise, class T>
__device__ void backward(const ConvSlice& s, const T* x, const T* kernel, const Head* heads,
                         const Node* nodes, T* grad, float* dx, float* doffsets, float* dkernel) {
  if (can_vectorize<Depthwise>(s.geometry, x, kernel, grad, dx, dkernel)) {
    col2im<Depthwise, 4, int>(s, x, kernel, heads, nodes, grad, dx, doffsets, dkernel);
  } else {
    col2im<Depthwise, 1, Index>(s, x, kernel, heads, nodes, grad, dx, doffsets, dkernel);
  }
}

#define KG_KERNEL(name, T, ...)                                                           \
  extern "C" __global__ void __launch_bounds__(kBlockThreads, 4)                          \
      name(const ConvSlice s, const T* __restrict__ x, const float* __restrict__ offsets, \
           const T* __restrict__ kernel, __VA_ARGS__)

#define KG_KERNELS(type, T)                                                                      \
  KG_KERNEL(sample_##type, T, T* __restrict__ columns) {                                         \
    forward<false>(s, x, offsets, kernel, columns);                                              \
  }                                                                                              \
  KG_KERNEL(depthwise_##type, T, T* __restrict__ y) { forward<true>(s, x, offsets, kernel, y); } \
  KG_KERNEL(link_##type, T, Head* heads, Node* nodes) { bin_points(s, offsets, heads, nodes); }  \
  KG_KERNEL(unsample_##type, T, const Head* heads, const Node* __restrict__ nodes, float* dx,    \
            float* doffsets, T* columns) {                                                       \
    backward<false>(s, x, kernel, heads, nodes, columns, dx, doffsets, nullptr);                 \
  }                                                                                              \
  KG_KERNEL(undepthwise_##type, T, const Head* heads, const Node* __restrict__ nodes, T* dy,     \
            float* dx, float* doffsets, float* dkernel) {                                        \
    backward<true>(s, x, kernel, heads, nodes, dy, dx, doffsets, dkernel);                       \
  }

KG_KERNELS(float32, Float32)
KG_KERNELS(float16, Float16)
KG_KERNELS(bfloat16, BFloat16)

}  // namespace keras_gesture::cuda
