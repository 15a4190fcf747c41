// Registers the TensorFlow CPU ops: convolutions here, the others in the included headers. They
// form one translation unit because TensorFlow's headers are slow to compile.
#include "tensorflow/cpu_channel_ops.h"
#include "tensorflow/cpu_norm_ops.h"
#include "tensorflow/cpu_op_context.h"
#include "tensorflow/cpu_optimizer_ops.h"
#include "tensorflow/cpu_pipeline_ops.h"

namespace keras_gesture {
namespace {

// Op inputs, in order: x, kernel, offsets (deformable ops only), dy (gradient ops only).
struct Operands {
  Geometry g;
  const float *x, *kernel, *offsets, *dy;
};

template <void (*Run)(OpContext&, const Operands&), bool Deformable>
struct ConvOp {
  Window window;

  explicit ConvOp(tf::OpKernelConstruction* context) : window(get_window(context)) {}
  void operator()(OpContext& c) const {
    const Shape offsets = Deformable ? c.shape(2) : Shape{};
    const Geometry g = window.get_geometry(c.shape(0), c.shape(1), Deformable ? &offsets : nullptr);
    const int dy = Deformable ? 3 : 2;
    Run(c, {g, c.input(0), c.input(1), Deformable ? c.input(2) : nullptr,
            dy < c.input_count() ? c.input(dy, "dy", get_output_shape(g)) : nullptr});
  }
};

void conv(OpContext& c, const Operands& o) {
  cpu::conv(c, o.g, o.x, o.kernel, c.output(0, get_output_shape(o.g)));
}
void conv_input_grad(OpContext& c, const Operands& o) {
  cpu::conv_input_grad(c, o.g, o.kernel, o.dy, c.reuse_input(0, 0));
}
void conv_kernel_grad(OpContext& c, const Operands& o) {
  cpu::conv_kernel_grad(c, o.g, o.x, o.dy, c.output(0, c.shape(1)));
}
void deform_conv(OpContext& c, const Operands& o) {
  cpu::deform_conv(c, o.g, o.x, o.offsets, o.kernel, c.output(0, get_output_shape(o.g)));
}
void deform_conv_input_grad(OpContext& c, const Operands& o) {
  cpu::deform_conv_input_grad(c, o.g, o.x, o.offsets, o.kernel, o.dy, c.output(0, c.shape(0)),
                              c.output(1, c.shape(2)));
}
void deform_conv_kernel_grad(OpContext& c, const Operands& o) {
  cpu::deform_conv_kernel_grad(c, o.g, o.x, o.offsets, o.dy, c.output(0, c.shape(1)));
}

absl::Status infer_conv_shape(InferenceContext* c) {
  return catch_as_status([&] {
    const ShapeHandle kernel = get_5d_shape(c, 1);
    const auto kernel_dim = [&](int axis) { return c->Value(c->Dim(kernel, axis)); };
    c->set_output(0,
                  infer_y_shape(c, get_window(c), get_5d_shape(c, 0),
                                {kernel_dim(0), kernel_dim(1), kernel_dim(2)}, c->Dim(kernel, 4)));
  });
}

#define KG_OP(name, run, deformable)        \
  KG_KERNEL(name, ConvOp<run, deformable>); \
  KG_REGISTER_OP(name).Input("x: float").Input("kernel: float")

KG_OP("Conv", conv, false).Output("y: float").SetShapeFn(infer_conv_shape);
KG_OP("ConvInputGrad", conv_input_grad, false)
    .Input("dy: float")
    .Output("dx: float")
    .SetShapeFn(copy_input_shapes<0>);
KG_OP("ConvKernelGrad", conv_kernel_grad, false)
    .Input("dy: float")
    .Output("dkernel: float")
    .SetShapeFn(copy_input_shapes<1>);
KG_OP("DeformConv", deform_conv, true)
    .Input("offsets: float")
    .Output("y: float")
    .SetShapeFn(infer_conv_shape);
KG_OP("DeformConvInputGrad", deform_conv_input_grad, true)
    .Input("offsets: float")
    .Input("dy: float")
    .Output("dx: float")
    .Output("doffsets: float")
    .SetShapeFn(copy_input_shapes<0, 2>);
KG_OP("DeformConvKernelGrad", deform_conv_kernel_grad, true)
    .Input("offsets: float")
    .Input("dy: float")
    .Output("dkernel: float")
    .SetShapeFn(copy_input_shapes<1>);

}  // namespace
}  // namespace keras_gesture
