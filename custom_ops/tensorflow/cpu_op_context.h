// Infrastructure for TensorFlow CPU ops: a cpu::Device adapter, attributes and shape inference.
#pragma once

#include <cmath>
#include <deque>
#include <optional>

#include "cpu/kernels.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/op_utils.h"
#include "tensorflow/worker_pool.h"

namespace keras_gesture {

using tf::shape_inference::DimensionHandle;
using tf::shape_inference::ShapeHandle;

// One op invocation: access to its tensors, and the cpu::Device that its kernels run on.
class OpContext : public cpu::Device {
 public:
  explicit OpContext(tf::OpKernelContext* context)
      : context_(context), pool_(*context->device()->tensorflow_cpu_worker_threads()) {}

  tf::OpKernelContext* context() const { return context_; }
  int input_count() const { return context_->num_inputs(); }
  Shape shape(int input) const { return get_input_shape(context_, input); }
  Index size(int input) const { return context_->input(input).NumElements(); }
  template <class T = float>
  const T* input(int n) const {
    return static_cast<const T*>(context_->input(n).data());
  }
  template <class T = float>
  const T* input(int n, const char* name, const Shape& sizes) const {
    require_shape(name, shape(n), sizes);
    return input<T>(n);
  }

  template <class T = float>
  T* output(int n, const Shape& sizes) {
    return static_cast<T*>(allocate_output(context_, n, sizes));
  }
  // Allocates output `n` with the shape of `input`, reusing that buffer if it is not shared.
  float* reuse_input(int n, int input) {
    tf::Tensor* tensor;
    const tf::TensorShape sizes = context_->input(input).shape();
    throw_if_failed(context_->forward_input_or_allocate_output({input}, n, sizes, &tensor));
    return static_cast<float*>(tensor->data());
  }

  int thread_count() const override { return pool_.num_threads; }

  void run_workers(int workers, const std::function<void(int)>& job) override {
    WorkerPool::run(*pool_.workers, workers, job);
  }

  float* allocate(Index size) override {
    tf::Tensor& tensor = scratch_.emplace_back();
    throw_if_failed(context_->allocate_temp(tf::DT_FLOAT, tf::TensorShape({size}), &tensor));
    return static_cast<float*>(tensor.data());
  }

 private:
  tf::OpKernelContext* context_;
  const tf::DeviceBase::CpuWorkerThreads& pool_;
  std::deque<tf::Tensor> scratch_;
};

// Adapts a functor `Op`, which reads its attributes on construction and is called with OpContext.
template <class Op>
class CpuKernel final : public tf::OpKernel {
 public:
  explicit CpuKernel(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, catch_as_status([&] { op_.emplace(context); }));
  }

  // Inexpensive ops run inline on their predecessor's thread. These ops are internally parallel, so
  // running two concurrently would only oversubscribe the cores.
  bool IsExpensive() override { return false; }

  void Compute(tf::OpKernelContext* context) override {
    OP_REQUIRES_OK(context, catch_as_status([&] {
                     OpContext op_context(context);
                     (*op_)(op_context);
                   }));
  }

 private:
  std::optional<const Op> op_;
};

#define KG_KERNEL(name, ...) \
  REGISTER_KERNEL_BUILDER(Name("KerasGesture" name).Device(tf::DEVICE_CPU), CpuKernel<__VA_ARGS__>)

template <class T, class Context>
T get_attr(Context* context, const char* name) {
  T value;
  throw_if_failed(context->GetAttr(name, &value));
  return value;
}

inline cpu::ClampBounds get_bounds(const std::string& activation) {
  return {activation == "linear" ? -INFINITY : 0, activation == "relu6" ? 6 : INFINITY};
}

inline ShapeHandle get_5d_shape(InferenceContext* c, int input) {
  ShapeHandle shape;
  throw_if_failed(c->WithRank(c->input(input), 5, &shape));
  return shape;
}

// Output shape of a window op on `x`. Entries of `kernel_size` are negative if unknown.
inline ShapeHandle infer_y_shape(InferenceContext* c, const Window& window, ShapeHandle x,
                                 const Shape& kernel_size, DimensionHandle channels) {
  const auto infer_dim = [&](int axis) {
    const Index input = c->Value(c->Dim(x, axis + 1)), size = kernel_size[axis];
    if (input < 0 || size < 0 || std::max(input, size) > kMaxDimSize) return c->UnknownDim();
    return c->MakeDim(window.output_size(axis, input, size));
  };
  return c->MakeShape({c->Dim(x, 0), infer_dim(0), infer_dim(1), infer_dim(2), channels});
}

template <int... Inputs>
absl::Status copy_input_shapes(InferenceContext* c) {
  int output = 0;
  (c->set_output(output++, c->input(Inputs)), ...);
  return absl::OkStatus();
}

}  // namespace keras_gesture
