// Attribute, shape and error helpers shared by the TensorFlow CPU and GPU ops.
#pragma once

#include "shapes.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace keras_gesture {

namespace tf = tensorflow;
using tf::shape_inference::InferenceContext;

inline void throw_if_failed(const absl::Status& status) {
  if (!status.ok()) throw status;
}

// Runs `body` and converts exceptions to a Status, because TensorFlow does not catch them.
template <class Body>
absl::Status catch_as_status(const Body& body) {
  try {
    body();
    return absl::OkStatus();
  } catch (const absl::Status& status) {
    return status;
  } catch (const std::invalid_argument& error) {
    return absl::InvalidArgumentError(error.what());
  } catch (const std::runtime_error& error) {
    return absl::InternalError(error.what());
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("Out of memory");
  }
}

template <class Context>
Shape get_int_list(Context* context, const char* name) {
  std::vector<int64_t> values;
  throw_if_failed(context->GetAttr(name, &values));
  return Shape(values.begin(), values.end());
}

template <class Context>
Window get_window(Context* context) {
  Window window{get_int_list(context, "strides"), get_int_list(context, "dilations"),
                get_int_list(context, "pads"), false};
  throw_if_failed(context->GetAttr("same", &window.same));
  window.validate();
  return window;
}

inline Shape get_input_shape(tf::OpKernelContext* context, int input) {
  const auto sizes = context->input(input).shape().dim_sizes();
  return Shape(sizes.begin(), sizes.end());
}

inline void require_shape(const std::string& name, const Shape& actual, const Shape& expected) {
  if (actual == expected) return;
  throw std::invalid_argument(name + " must have shape " + format_shape(expected) +
                              ". Received: " + format_shape(actual));
}

inline void* allocate_output(tf::OpKernelContext* context, int output, const Shape& sizes) {
  tf::TensorShape shape;
  for (Index size : sizes) throw_if_failed(shape.AddDimWithStatus(size));
  tf::Tensor* tensor;
  throw_if_failed(context->allocate_output(output, shape, &tensor));
  return tensor->data();
}

#define KG_REGISTER_OP(name)        \
  REGISTER_OP("KerasGesture" name)  \
      .Attr("strides: list(int)")   \
      .Attr("dilations: list(int)") \
      .Attr("pads: list(int)")      \
      .Attr("same: bool")

}  // namespace keras_gesture
