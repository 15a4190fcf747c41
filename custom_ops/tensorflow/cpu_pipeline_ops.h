// TensorFlow ops for fused convolution and max-pool pipelines, and for max pooling in training.
#pragma once

#include <limits>

#include "tensorflow/cpu_op_context.h"

namespace keras_gesture {

inline Geometry get_pool_geometry(const Window& window, const Shape& size, const Shape& x) {
  if (size.size() != 3 || window.dilations != Shape{1, 1, 1}) {
    throw std::invalid_argument("Pooling requires 3 values in `size` and `dilations` of 1");
  }
  return window.get_geometry(x, {size[0], size[1], size[2], 1, x.empty() ? 0 : x.back()}, nullptr);
}

// Inputs: x, the weights of each stage in order, and the last stage's optional shortcut.
struct PipelineOp {
  struct Stage {
    Window window;
    Shape size;
    // 0 for a pool. Otherwise: kernel, optional bias, optional (gamma, beta, mean, variance).
    Index weights;
    float epsilon;
    cpu::ClampBounds bounds;
  };
  std::vector<Stage> stages;
  const int shortcuts;

  template <class Context>
  explicit PipelineOp(Context* context) : shortcuts(get_attr<int>(context, "shortcuts")) {
    const Shape counts = get_int_list(context, "counts");
    const auto get_slice = [&](const auto& list, size_t n, size_t size) {
      if (list.size() != size * counts.size())
        throw std::invalid_argument("Per-stage attributes must match `counts` in length");
      return std::decay_t<decltype(list)>(list.begin() + n * size, list.begin() + (n + 1) * size);
    };
    Index remaining = get_attr<int>(context, "total");
    for (size_t n = 0; n < counts.size(); remaining -= counts[n++]) {
      const auto get_triple = [&](const char* name) {
        return get_slice(get_int_list(context, name), n, 3);
      };
      const Window window{get_triple("strides"), get_triple("dilations"), get_triple("pads"),
                          get_slice(get_int_list(context, "same"), n, 1)[0] != 0};
      window.validate();
      stages.push_back({window, get_triple("size"), counts[n],
                        get_slice(get_attr<std::vector<float>>(context, "epsilon"), n, 1)[0],
                        get_bounds(get_slice(
                            get_attr<std::vector<std::string>>(context, "activation"), n, 1)[0])});
      if (counts[n] < 0 || counts[n] > 6 || counts[n] == 3 || counts[n] == 4) {
        throw std::invalid_argument("Each entry of `counts` must be 0, 1, 2, 5 or 6");
      }
    }
    if (remaining || stages.empty() || shortcuts > (stages.back().weights > 0)) {
      throw std::invalid_argument(
          "`counts` must be non-empty and sum to `total`; only a final convolution has a shortcut");
    }
  }

  void operator()(OpContext& c) const {
    std::vector<cpu::Stage> resolved;
    Shape shape = c.shape(0);
    int next = 1;
    for (const Stage& s : stages) {
      resolved.push_back(
          s.weights ? make_conv_stage(c, s, shape, next)
                    : cpu::Stage{
                          get_pool_geometry(s.window, s.size, shape), nullptr, {}, !s.window.same});
      shape = get_output_shape(resolved.back().g), next += s.weights;
    }
    if (shortcuts) resolved.back().epilogue.shortcut = c.input(next, "shortcut", shape);
    cpu::run_pipeline(c, resolved, c.input(0), c.output(0, shape));
  }

  static cpu::Stage make_conv_stage(OpContext& c, const Stage& stage, const Shape& x, int first) {
    const Geometry g = stage.window.get_geometry(x, c.shape(first), nullptr);
    const bool has_bias = stage.weights % 2 == 0;
    const float* bias = has_bias ? c.input(first + 1, "bias", {g.filters}) : nullptr;
    const float* norm[4] = {};
    for (int n = 0; n < stage.weights - 1 - has_bias; ++n) {
      norm[n] = c.input(first + 1 + has_bias + n, "norm", {g.filters});
    }
    const cpu::NormParams params{0, g.filters, norm[0], norm[1], stage.epsilon, stage.bounds};
    return {g, c.input(first), cpu::fold_batch_norm(c, params, bias, norm[2], norm[3]), false};
  }

  static absl::Status infer_shape(InferenceContext* c) {
    return catch_as_status([&] {
      ShapeHandle shape = get_5d_shape(c, 0);
      int next = 1;
      for (const Stage& stage : PipelineOp(c).stages) {
        const DimensionHandle channels = c->Dim(stage.weights ? get_5d_shape(c, next) : shape, 4);
        shape = infer_y_shape(c, stage.window, shape, stage.size, channels), next += stage.weights;
      }
      c->set_output(0, shape);
    });
  }
};

KG_KERNEL("Pipeline", PipelineOp);
REGISTER_OP("KerasGesturePipeline")
    .Attr("size: list(int)")
    .Attr("strides: list(int)")
    .Attr("dilations: list(int)")
    .Attr("pads: list(int)")
    .Attr("same: list(int)")
    .Attr("counts: list(int)")
    .Attr("epsilon: list(float)")
    .Attr("activation: list({'linear', 'relu', 'relu6'})")
    .Attr("total: int >= 0")
    .Attr("shortcuts: int >= 0")
    .Input("x: float")
    .Input("weights: total * float")
    .Input("shortcut: shortcuts * float")
    .Output("y: float")
    .SetShapeFn(PipelineOp::infer_shape);

// Saves argmax indices so that the gradient does not need x. `pads` are zeros; SAME is ignored.
template <bool Gradient>
struct MaxPoolOp {
  Window window;
  Shape size;

  explicit MaxPoolOp(tf::OpKernelConstruction* context)
      : window(get_window(context)), size(get_int_list(context, "size")) {}
  void operator()(OpContext& c) const {
    const int64_t* sizes = Gradient ? c.input<int64_t>(0, "shape", {5}) : nullptr;
    const Shape x = sizes ? Shape(sizes, sizes + 5) : c.shape(0);
    const Geometry g = get_pool_geometry(window, size, x);
    const Shape y = get_output_shape(g);
    if (Gradient) {
      return cpu::max_pool_grad(c, g, c.input<int>(1, "argmax_indices", y), c.input(2, "dy", y),
                                c.output(0, x));
    }
    if (g.batch && g.input_volume() > std::numeric_limits<int>::max()) {
      throw std::invalid_argument("x needs < 2^31 voxels per sample. Received: " + format_shape(x));
    }
    cpu::max_pool(c, g, !window.same, c.input(0), c.output(0, y), c.output<int>(1, y));
  }
};

KG_KERNEL("MaxPool", MaxPoolOp<false>);
KG_REGISTER_OP("MaxPool")
    .Attr("size: list(int) >= 3")
    .Input("x: float")
    .Output("y: float")
    .Output("argmax_indices: int32")
    .SetShapeFn([](InferenceContext* c) {
      return catch_as_status([&] {
        const ShapeHandle x = get_5d_shape(c, 0);
        const ShapeHandle y =
            infer_y_shape(c, get_window(c), x, get_int_list(c, "size"), c->Dim(x, 4));
        c->set_output(0, y), c->set_output(1, y);
      });
    });
KG_KERNEL("MaxPoolGrad", MaxPoolOp<true>);
KG_REGISTER_OP("MaxPoolGrad")
    .Attr("size: list(int)")
    .Input("shape: int64")
    .Input("argmax_indices: int32")
    .Input("dy: float")
    .Output("dx: float")
    .SetShapeFn([](InferenceContext* c) {
      return catch_as_status([&] {
        ShapeHandle x;
        throw_if_failed(c->MakeShapeFromShapeTensor(0, &x));
        c->set_output(0, x);
      });
    });

}  // namespace keras_gesture
