// TensorFlow ops for channel interleaving and pixel normalization.
#pragma once

#include "tensorflow/cpu_op_context.h"

namespace keras_gesture {

// Interleaves the channels of two tensors of equal shape into one output, or into two halves.
template <bool Gradient>
struct InterleaveOp {
  int parts;

  template <class Context>
  explicit InterleaveOp(Context* context) : parts(get_attr<int>(context, "parts")) {
    if (parts > 2) throw std::invalid_argument("`parts` must be 1 or 2");
  }
  Index output_channels(Index input) const {
    if (input % 2 && (Gradient || parts == 2)) throw std::invalid_argument("Channels must be even");
    return Gradient ? input * parts / 2 : input * 2 / parts;
  }

  void operator()(OpContext& c) const {
    const Shape x_shape = c.shape(0);
    if (x_shape.empty() || x_shape.back() == 0)
      throw std::invalid_argument("Input channels must be >= 1");
    Shape y_shape = x_shape;
    y_shape.back() = output_channels(x_shape.back());
    const float* in[2] = {c.input(0), c.input(c.input_count() - 1, "The second input", x_shape)};
    float* out[2] = {c.output(0, y_shape), Gradient || parts == 2 ? c.output(1, y_shape) : nullptr};
    const cpu::InterleaveShape shape{c.size(0) / x_shape.back(),
                                     (Gradient ? y_shape : x_shape).back(), parts};
    Gradient ? cpu::interleave_grad(c, shape, in, out[0], out[1])
             : cpu::interleave(c, shape, in[0], in[1], out);
  }

  static absl::Status infer_shape(InferenceContext* c) {
    return catch_as_status([&] {
      const Index channels = c->Value(c->Dim(c->input(0), -1));
      const DimensionHandle dim =
          c->MakeDim(channels < 0 ? -1 : InterleaveOp(c).output_channels(channels));
      ShapeHandle shape;
      throw_if_failed(c->ReplaceDim(c->input(0), -1, dim, &shape));
      for (int n = 0; n < c->num_outputs(); ++n) c->set_output(n, shape);
    });
  }
};

KG_KERNEL("Interleave", InterleaveOp<false>);
REGISTER_OP("KerasGestureInterleave")
    .Attr("parts: int >= 1")
    .Input("a: float")
    .Input("b: float")
    .Output("y: parts * float")
    .SetShapeFn(InterleaveOp<false>::infer_shape);
KG_KERNEL("InterleaveGrad", InterleaveOp<true>);
REGISTER_OP("KerasGestureInterleaveGrad")
    .Attr("parts: int >= 1")
    .Input("dy: parts * float")
    .Output("da: float")
    .Output("db: float")
    .SetShapeFn(InterleaveOp<true>::infer_shape);

// Maps 1 or 3 input channels to 3 normalized channels.
struct NormalizeOp {
  std::vector<float> mean, scale;
  bool is_uint8;

  explicit NormalizeOp(tf::OpKernelConstruction* context)
      : mean(get_attr<std::vector<float>>(context, "mean")),
        scale(get_attr<std::vector<float>>(context, "scale")),
        is_uint8(context->input_type(0) == tf::DT_UINT8) {}
  void operator()(OpContext& c) const {
    Shape shape = c.shape(0);
    const Index channels = shape.empty() ? 0 : std::exchange(shape.back(), 3);
    if (channels != 1 && channels != 3) throw std::invalid_argument("x must have 1 or 3 channels");
    const cpu::NormalizeParams params{c.size(0) / channels, channels, mean.data(), scale.data()};
    is_uint8 ? cpu::normalize(c, params, c.input<unsigned char>(0), c.output(0, shape))
             : cpu::normalize(c, params, c.input(0), c.output(0, shape));
  }
};

KG_KERNEL("Normalize", NormalizeOp);
REGISTER_OP("KerasGestureNormalize")
    .Attr("T: {uint8, float}")
    .Attr("mean: list(float) >= 3")
    .Attr("scale: list(float) >= 3")
    .Input("x: T")
    .Output("y: float")
    .SetShapeFn([](InferenceContext* c) {
      return catch_as_status([&] {
        ShapeHandle y;
        throw_if_failed(c->ReplaceDim(c->input(0), -1, c->MakeDim(3), &y));
        c->set_output(0, y);
      });
    });

}  // namespace keras_gesture
