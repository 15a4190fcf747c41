// Public API of the CPU kernels. Framework-independent: a Device supplies threads and memory.
//
// Reduction order depends only on the shapes, so results are deterministic for any thread count. A
// convolution's scratch size is bounded independently of batch size and clip length.
#pragma once

#include <functional>
#include <vector>

#include "geometry.h"

namespace keras_gesture::cpu {

class Device {
 public:
  virtual ~Device() = default;
  virtual int thread_count() const = 0;
  // Calls job(0) to job(worker_count - 1) in parallel and blocks until all return.
  virtual void run_workers(int worker_count, const std::function<void(int)>& job) = 0;
  // Uninitialized scratch of `size` floats, owned by the Device. May throw; never called in a job.
  virtual float* allocate(Index size) = 0;
};

// Output range of an activation; infinite for a linear one.
struct ClampBounds {
  float min, max;
};

// Fused epilogue: y = clamp(y * scale[channel] + shift[channel] + shortcut), while y is in cache.
struct Epilogue {
  const float *scale, *shift, *shortcut;  // `shortcut` has the shape of y, or is null.
  ClampBounds bounds;
};

// Batch normalization of a (rows, channels) matrix, with a fused activation.
struct NormParams {
  Index rows, channels;
  const float *gamma, *beta;
  float epsilon;
  ClampBounds bounds;
};

// `dy` is the gradient with respect to `y`, and so on. All outputs are overwritten.
void conv(Device&, const Geometry&, const float* x, const float* kernel, float* y,
          const Epilogue* = nullptr);
void conv_input_grad(Device&, const Geometry&, const float* kernel, const float* dy, float* dx);
void conv_kernel_grad(Device&, const Geometry&, const float* x, const float* dy, float* dkernel);

void deform_conv(Device&, const Geometry&, const float* x, const float* offsets,
                 const float* kernel, float* y);
void deform_conv_input_grad(Device&, const Geometry&, const float* x, const float* offsets,
                            const float* kernel, const float* dy, float* dx, float* doffsets);
void deform_conv_kernel_grad(Device&, const Geometry&, const float* x, const float* offsets,
                             const float* dy, float* dkernel);

// Normalizes with batch statistics (output in `mean`, `variance`), adds any `shortcut`, and clamps.
void batch_norm(Device&, const NormParams&, const float* x, const float* shortcut, float* y,
                float* mean, float* variance);
// Requires that batch_norm had no shortcut. `dx` may alias `dy`.
void batch_norm_grad(Device&, const NormParams&, const float* x, const float* mean,
                     const float* variance, const float* dy, float* dx, float* dgamma,
                     float* dbeta);
void update_moving_average(Index size, float momentum, const float* old, const float* x, float* y);
// Folds a bias and inference batch normalization into an Epilogue. `bias` or `gamma` may be null.
Epilogue fold_batch_norm(Device&, const NormParams&, const float* bias, const float* mean,
                         const float* variance);

// Scales each sample of `size` floats to zero mean and unit variance. `scale` receives each
// sample's 1 / sqrt(variance + epsilon). `y` may alias `x`, and `dx` may alias `dy`.
void standardize(Device&, Index batch, Index size, float epsilon, const float* x, float* y,
                 float* scale);
void standardize_grad(Device&, Index batch, Index size, const float* y, const float* scale,
                      const float* dy, float* dx);

// Padding counts as 0 if `zero_padded` and is ignored otherwise. `argmax_indices`, if not null,
// receives the voxel index within the sample of each output's first maximum, or -1 for padding.
void max_pool(Device&, const Geometry&, bool zero_padded, const float* x, float* y,
              int* argmax_indices);
void max_pool_grad(Device&, const Geometry&, const int* argmax_indices, const float* dy, float* dx);

// A convolution with an epilogue, or a max pool if `kernel` is null.
struct Stage {
  Geometry g;
  const float* kernel;
  Epilogue epilogue;
  bool zero_padded;
};
// Runs stages in sequence; only the last may have a shortcut. Scratch holds about `budget` floats
// of each intermediate tensor, and at least the frames in the next stage's temporal window.
void run_pipeline(Device&, const std::vector<Stage>&, const float* x, float* y,
                  Index budget = 2 << 20);

// Channel shuffle: each row becomes a[0], b[0], a[1], b[1], ..., split into `parts` equal outputs.
struct InterleaveShape {
  Index rows, channels, parts;
};
void interleave(Device&, const InterleaveShape&, const float* a, const float* b, float* const* y);
void interleave_grad(Device&, const InterleaveShape&, const float* const* dy, float* da, float* db);

// A trainable tensor and its optimizer state: one moment for SGD, two for Adam.
struct Parameter {
  Index size;
  const float* gradient;
  float *values, *moments[2];
};
void apply_sgd(Device&, const std::vector<Parameter>&, float lr, float momentum, bool nesterov);
// The learning rate `lr` must include the bias correction.
void apply_adam(Device&, const std::vector<Parameter>&, float lr, float one_minus_beta1,
                float one_minus_beta2, float epsilon);

// y = (x - mean) * scale for RGB. `channels` is 3, or 1 to broadcast grayscale input.
struct NormalizeParams {
  Index pixel_count, channels;
  const float *mean, *scale;
};
template <class Pixel>  // float or unsigned char.
void normalize(Device&, const NormalizeParams&, const Pixel* x, float* y);

}  // namespace keras_gesture::cpu
