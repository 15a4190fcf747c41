// TensorFlow GPU op that launches any of the CUDA kernels by name.
#include "cuda/driver.h"
#include "tensorflow/core/platform/stream_executor.h"
#include "tensorflow/core/util/determinism.h"
#include "tensorflow/op_utils.h"

namespace keras_gesture {
namespace {

class LaunchOp final : public tf::OpKernel {
 public:
  explicit LaunchOp(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, catch_as_status([&] {
                     window_ = get_window(context);
                     throw_if_failed(context->GetAttr("cubin", &cubin_));
                     throw_if_failed(context->GetAttr("function", &function_));
                   }));
  }

  void Compute(tf::OpKernelContext* context) override {
    OP_REQUIRES_OK(context, catch_as_status([&] { launch(context); }));
  }

 private:
  // Inputs: span, x, offsets, kernel, other read-only tensors, then the tensors updated in place.
  void launch(tf::OpKernelContext* context) const {
    const Shape offsets = get_input_shape(context, 2);
    const Geometry g =
        window_.get_geometry(get_input_shape(context, 1), get_input_shape(context, 3), &offsets);
    require_shape("span", get_input_shape(context, 0), {2});
    const auto span = context->input(0).vec<int64_t>();
    if (span(0) < 0 || span(1) < span(0) || span(1) > g.position_count()) {
      throw std::invalid_argument("`span` must satisfy 0 <= start <= stop <= output positions");
    }
    if (function_.rfind("link", 0) == 0 && tf::OpDeterminismRequired()) {
      throw absl::UnimplementedError("The CUDA gradient is nondeterministic. Use 'gather'.");
    }

    void* const stream = context->op_device_context()->stream()->platform_specific_handle().stream;
    const int first_written = context->num_inputs() - context->num_outputs();
    std::vector<void*> tensors;
    for (int n = 1; n < first_written; ++n) tensors.push_back(context->input(n).data());
    for (int n = first_written; n < context->num_inputs(); ++n) {
      const tf::Tensor& input = context->input(n);
      tf::Tensor* result;
      throw_if_failed(context->forward_input_or_allocate_output({n}, n - first_written,
                                                                input.shape(), &result));
      if (const size_t bytes = input.TotalBytes(); bytes && result->data() != input.data()) {
        cuda::call_driver("cuMemcpyDtoDAsync_v2", result->data(), input.data(), bytes, stream);
      }
      tensors.push_back(result->data());
    }
    cuda::launch(cubin_, function_, {g, span(0), span(1) - span(0)}, tensors, stream);
  }

  Window window_;
  std::string cubin_, function_;
};

REGISTER_KERNEL_BUILDER(Name("KerasGestureLaunch").Device(tf::DEVICE_GPU).HostMemory("span"),
                        LaunchOp);
KG_REGISTER_OP("Launch")
    .Attr("cubin: string")
    .Attr("function: string")
    .Attr("Read: list(type) >= 3")
    .Attr("Written: list(type)")
    .Input("span: int64")
    .Input("read: Read")
    .Input("written: Written")
    .Output("results: Written")
    .SetShapeFn([](InferenceContext* context) {
      const int first = context->num_inputs() - context->num_outputs();
      for (int n = 0; n < context->num_outputs(); ++n) {
        context->set_output(n, context->input(first + n));
      }
      return absl::OkStatus();
    });

}  // namespace
}  // namespace keras_gesture
