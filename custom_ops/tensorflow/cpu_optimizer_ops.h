// TensorFlow op for a fused multi-tensor optimizer update.
#pragma once

#include <set>

#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/cpu_op_context.h"

namespace keras_gesture {

// Inputs: hyperparameters, gradients, then variables (weights, first moments, Adam second moments).
struct UpdateOp {
  std::string rule;
  int count;

  explicit UpdateOp(tf::OpKernelConstruction* context)
      : rule(get_attr<std::string>(context, "rule")), count(get_attr<int>(context, "count")) {}
  void operator()(OpContext& c) const {
    const int moments = rule == "adam" ? 2 : 1;
    if (c.input_count() != 1 + count * (2 + moments)) {
      throw std::invalid_argument("`variables` must hold a weight and its moments per gradient");
    }
    const float* hyper = c.input(0, "hyperparameters", {2 * moments});
    std::vector<tf::core::RefCountPtr<tf::Var>> variables(count * (1 + moments));
    std::set<tf::mutex*> mutexes;  // Sorted by address, TensorFlow's own lock order.
    for (size_t n = 0; n < variables.size(); ++n) {
      const auto& handle = c.context()->input(1 + count + n).scalar<tf::ResourceHandle>()();
      throw_if_failed(tf::LookupResource(c.context(), handle, &variables[n]));
      if (!mutexes.insert(variables[n]->mu()).second)
        throw std::invalid_argument("`variables` must not contain duplicates");
    }
    std::deque<tf::mutex_lock> locks;  // Makes the update atomic to other threads.
    for (tf::mutex* mutex : mutexes) locks.emplace_back(*mutex);

    std::vector<cpu::Parameter> params;
    for (int n = 0; n < count; ++n) {
      const auto get_slot = [&](int slot) {
        return get_mutable_data(c, *variables[slot * count + n], 1 + n);
      };
      params.push_back({c.size(1 + n),
                        c.input(1 + n),
                        get_slot(0),
                        {get_slot(1), moments > 1 ? get_slot(2) : nullptr}});
    }
    rule == "adam" ? cpu::apply_adam(c, params, hyper[0], hyper[1], hyper[2], hyper[3])
                   : cpu::apply_sgd(c, params, hyper[0], hyper[1], rule == "nesterov");
  }

  // Returns the variable's buffer, after a copy-on-write if another tensor shares it.
  static float* get_mutable_data(OpContext& c, tf::Var& variable, int gradient) {
    tf::OpKernelContext* context = c.context();
    tf::Tensor& values = *variable.tensor();
    if (!values.IsInitialized() || values.dtype() != tf::DT_FLOAT ||
        values.shape() != context->input(gradient).shape()) {
      throw std::invalid_argument("Each variable must be float32 with its gradient's shape, " +
                                  format_shape(c.shape(gradient)));
    }
    if (values.NumElements() && !values.RefCountIsOne()) {
      tf::Tensor copy;
      throw_if_failed(context->allocate_temp(tf::DT_FLOAT, values.shape(), &copy));
      std::memcpy(copy.data(), values.data(), values.TotalBytes());
      values = copy;
    }
    return static_cast<float*>(values.data());
  }
};

KG_KERNEL("Update", UpdateOp);
REGISTER_OP("KerasGestureUpdate")
    .Attr("rule: {'sgd', 'nesterov', 'adam'}")
    .Attr("count: int >= 1")
    .Attr("total: int >= 2")
    .Input("hyperparameters: float")
    .Input("gradients: count * float")
    .Input("variables: total * resource")
    .SetShapeFn([](InferenceContext*) { return absl::OkStatus(); });

}  // namespace keras_gesture
