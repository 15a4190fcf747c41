// TensorFlow ops for batch normalization and per-sample standardization.
#pragma once

#include "tensorflow/cpu_op_context.h"

namespace keras_gesture {

// Inputs: x, gamma, beta, mean, variance (moving statistics; batch statistics for the gradient).
struct BatchNormBase {
  float epsilon;
  cpu::ClampBounds bounds;

  explicit BatchNormBase(tf::OpKernelConstruction* context)
      : epsilon(get_attr<float>(context, "epsilon")),
        bounds(get_bounds(get_attr<std::string>(context, "activation"))) {}

  cpu::NormParams get_params(OpContext& c) const {
    const Shape x = c.shape(0);
    if (x.empty() || x.back() == 0) throw std::invalid_argument("x must have at least 1 channel");
    for (int n = 1; n < 5; ++n) require_shape("gamma/beta/mean/variance", c.shape(n), {x.back()});
    return {c.size(0) / x.back(), x.back(), c.input(1), c.input(2), epsilon, bounds};
  }
};

struct BatchNormOp : BatchNormBase {
  float momentum;

  explicit BatchNormOp(tf::OpKernelConstruction* context)
      : BatchNormBase(context), momentum(get_attr<float>(context, "momentum")) {}
  void operator()(OpContext& c) const {
    const cpu::NormParams norm = get_params(c);
    const Shape x = c.shape(0), channel_shape{norm.channels};
    if (c.input_count() > 6) throw std::invalid_argument("`shortcuts` must be 0 or 1");
    const float* shortcut = c.input_count() > 5 ? c.input(5, "shortcut", x) : nullptr;
    float* const stats[2] = {c.output(1, channel_shape), c.output(2, channel_shape)};
    cpu::batch_norm(c, norm, c.input(0), shortcut, c.output(0, x), stats[0], stats[1]);
    for (int n = 0; n < 2; ++n) {
      cpu::update_moving_average(norm.channels, momentum, c.input(3 + n), stats[n],
                                 c.output(3 + n, channel_shape));
    }
  }
};

struct BatchNormGradOp : BatchNormBase {
  using BatchNormBase::BatchNormBase;
  void operator()(OpContext& c) const {
    const cpu::NormParams norm = get_params(c);
    const Shape channel_shape{norm.channels};
    const float* dy = c.input(5, "dy", c.shape(0));
    cpu::batch_norm_grad(c, norm, c.input(0), c.input(3), c.input(4), dy, c.reuse_input(0, 5),
                         c.output(1, channel_shape), c.output(2, channel_shape));
  }
};

#define KG_NORM_OP(name, ...)                          \
  KG_KERNEL(name, __VA_ARGS__);                        \
  REGISTER_OP("KerasGesture" name)                     \
      .Attr("epsilon: float")                          \
      .Attr("activation: {'linear', 'relu', 'relu6'}") \
      .Input("x: float")                               \
      .Input("gamma: float")                           \
      .Input("beta: float")                            \
      .Input("mean: float")                            \
      .Input("variance: float")

KG_NORM_OP("BatchNorm", BatchNormOp)
    .Attr("momentum: float")
    .Attr("shortcuts: int >= 0")
    .Input("shortcut: shortcuts * float")
    .Output("y: float")
    .Output("batch_mean: float")
    .Output("batch_variance: float")
    .Output("new_moving_mean: float")
    .Output("new_moving_variance: float")
    .SetShapeFn(copy_input_shapes<0, 1, 1, 1, 1>);
KG_NORM_OP("BatchNormGrad", BatchNormGradOp)
    .Input("dy: float")
    .Output("dx: float")
    .Output("dgamma: float")
    .Output("dbeta: float")
    .SetShapeFn(copy_input_shapes<0, 1, 1>);

// Inputs: x, or (y, scale, dy) for the gradient.
template <bool Gradient>
struct StandardizeOp {
  float epsilon;

  explicit StandardizeOp(tf::OpKernelConstruction* context)
      : epsilon(Gradient ? 0 : get_attr<float>(context, "epsilon")) {}
  void operator()(OpContext& c) const {
    const Shape x = c.shape(0);
    if (x.empty()) throw std::invalid_argument("x must have rank >= 1. Received: a scalar");
    const Index batch = x[0], size = batch ? c.size(0) / batch : 0;
    if (!Gradient) {
      const float* values = c.input(0);
      return cpu::standardize(c, batch, size, epsilon, values, c.reuse_input(0, 0),
                              c.output(1, {batch}));
    }
    const float* dy = c.input(2, "dy", x);
    cpu::standardize_grad(c, batch, size, c.input(0), c.input(1, "scale", {batch}), dy,
                          c.reuse_input(0, 2));
  }
};

KG_KERNEL("Standardize", StandardizeOp<false>);
REGISTER_OP("KerasGestureStandardize")
    .Attr("epsilon: float")
    .Input("x: float")
    .Output("y: float")
    .Output("scale: float")
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(1, c->Vector(c->UnknownDim()));
      return copy_input_shapes<0>(c);
    });
KG_KERNEL("StandardizeGrad", StandardizeOp<true>);
REGISTER_OP("KerasGestureStandardizeGrad")
    .Input("y: float")
    .Input("scale: float")
    .Input("dy: float")
    .Output("dx: float")
    .SetShapeFn(copy_input_shapes<0>);

}  // namespace keras_gesture
