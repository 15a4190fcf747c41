// Shape validation and output shape inference for 3D convolution and pooling.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "geometry.h"

namespace keras_gesture {

using Shape = std::vector<Index>;

// Sampling coordinates are float32, which represents integers exactly up to 2^24.
constexpr Index kMaxDimSize = Index{1} << 24;

inline std::string format_shape(const Shape& shape) {
  std::string text;
  for (Index size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "(" + text + ")";
}

// Sliding-window attributes. Methods throw std::invalid_argument on invalid input.
struct Window {
  Shape strides, dilations, pads;
  bool same;  // Use TensorFlow's SAME padding instead of the symmetric `pads`.

  void validate() const {
    validate_triple("strides", strides, 1);
    validate_triple("dilations", dilations, 1);
    validate_triple("pads", pads, 0);
  }

  Index dilated_size(int axis, Index taps) const { return (taps - 1) * dilations[axis] + 1; }

  // Returns 0 if the dilated kernel is larger than the padded input.
  Index output_size(int axis, Index input, Index taps) const {
    const Index span = same ? input - 1 : input + 2 * pads[axis] - dilated_size(axis, taps);
    return span < 0 ? 0 : span / strides[axis] + 1;
  }

  // `offsets` is null for a regular convolution.
  Geometry get_geometry(const Shape& x, const Shape& kernel, const Shape* offsets) const {
    const auto require = [&](bool condition, const std::string& message) {
      if (condition) return;
      throw std::invalid_argument(message + ". Received shapes: x " + format_shape(x) +
                                  ", kernel " + format_shape(kernel) +
                                  (offsets ? ", offsets " + format_shape(*offsets) : ""));
    };
    require(x.size() == 5 && kernel.size() == 5 && (!offsets || offsets->size() == 5),
            "All tensors must have rank 5");
    require(*std::min_element(x.begin() + 1, x.end()) > 0 &&
                *std::min_element(kernel.begin(), kernel.end()) > 0,
            "Only the batch dimension may be 0");
    require(x[4] % kernel[3] == 0 && kernel[4] % (x[4] / kernel[3]) == 0,
            "The kernel must be (t, h, w, channels / groups, filters), with groups that divide "
            "both channels and filters");

    Geometry g{x[0], x[4], kernel[4], x[4] / kernel[3], 1, {}, {}, {}, {}, {}, {}};
    for (int axis = 0; axis < 3; ++axis) {
      g.input[axis] = x[axis + 1];
      g.window[axis] = kernel[axis];
      require(std::max(g.input[axis], g.window[axis]) <= kMaxDimSize,
              "Spatial dimensions must be at most " + std::to_string(kMaxDimSize));
      g.stride[axis] = strides[axis];
      g.dilation[axis] = dilations[axis];
      g.output[axis] = output_size(axis, g.input[axis], g.window[axis]);
      require(g.output[axis] > 0, "The kernel must fit inside the padded input");
      const Index span = (g.output[axis] - 1) * strides[axis] + dilated_size(axis, g.window[axis]);
      g.pad[axis] = same ? std::max<Index>(span - g.input[axis], 0) / 2 : pads[axis];
    }
    if (offsets) {
      const Shape grid{g.batch, g.output[0], g.output[1], g.output[2]};
      require(std::equal(grid.begin(), grid.end(), offsets->begin()),
              "offsets.shape[:4] must equal output.shape[:4], " + format_shape(grid));
      g.offset_groups = offsets->back() / (3 * g.tap_count());
      require(g.offset_groups > 0 && offsets->back() % (3 * g.tap_count()) == 0 &&
                  g.channels % g.offset_groups == 0,
              "The offsets need " + std::to_string(3 * g.tap_count()) +
                  " channels per offset group, and the groups must divide the input's channels");
    }
    return g;
  }

 private:
  static void validate_triple(const std::string& name, const Shape& values, Index min_value) {
    const auto in_range = [&](Index value) { return value >= min_value && value <= kMaxDimSize; };
    if (values.size() == 3 && std::all_of(values.begin(), values.end(), in_range)) return;
    throw std::invalid_argument(name + " must be 3 integers from " + std::to_string(min_value) +
                                " to " + std::to_string(kMaxDimSize) +
                                ". Received: " + format_shape(values));
  }
};

inline Shape get_output_shape(const Geometry& g) {
  return {g.batch, g.output[0], g.output[1], g.output[2], g.filters};
}

}  // namespace keras_gesture
