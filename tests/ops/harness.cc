// Test driver for the CPU kernels, without TensorFlow. Buffers have exact sizes for the sanitizers.
//
// Reads cases from stdin: 25 int64 values (shapes of x, kernel and offsets, then strides,
// dilations, pads and "same"), followed by x, kernel, offsets and dy. For each case, writes the
// peak scratch size in floats, then y, dx, dkernel of the regular convolution and y, dx, doffsets,
// dkernel of the deformable one. With any argument, writes only the outputs of run_fused.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <list>
#include <thread>

#include "cpu/kernels.h"
#include "shapes.h"
#include "tensorflow/worker_pool.h"

using namespace keras_gesture;
using Floats = std::vector<float>;

struct TestDevice final : cpu::Device {
  std::list<Floats> buffers;
  Index& peak;

  explicit TestDevice(Index& peak) : peak(peak) {}
  ~TestDevice() override {
    Index total = 0;
    for (const Floats& buffer : buffers) total += buffer.size();
    peak = std::max(peak, total);
  }
  int thread_count() const override { return 3; }
  void run_workers(int workers, const std::function<void(int)>& job) override {
    WorkerPool::run(*this, workers, job);
  }
  void Schedule(void (*task)()) { std::thread(task).detach(); }
  float* allocate(Index size) override { return buffers.emplace_back(size, NAN).data(); }
  cpu::Device& as_lvalue() { return *this; }
};

template <class T>
std::vector<T> read_array(const Shape& shape) {
  size_t count = 1;
  for (Index size : shape) count *= size;
  std::vector<T> values(count);
  if (count && fread(values.data(), sizeof(T), count, stdin) != count) exit(0);
  return values;
}

// Runs a convolution with an epilogue; batch norm, max pool, interleave and standardize on x, with
// their gradients; normalize on x as grayscale; a frame-by-frame pool-conv-pool pipeline; and one
// Adam update.
std::vector<Floats> run_fused(const Geometry& g, const Shape& x_shape, const Floats& x,
                              const Floats& kernel, const Floats& dy) {
  const Window pool{{1, 2, 2}, {1, 1, 1}, {0, 0, 0}, true},
      unit_stride{{1, 1, 1}, {1, 1, 1}, {0, 0, 0}, true};
  const Shape pool_size{2, 3, 3, 1, g.channels};
  const Geometry pool_geometry = pool.get_geometry(x_shape, pool_size, nullptr);
  const Index c = g.channels, size = x.size(), pooled_size = pool_geometry.position_count() * c;
  std::vector<Floats> out;
  for (Index n : {Index(dy.size()), size, c, c, size, c, c, pooled_size, size, 2 * size, size, size,
                  size, size, 3 * size, pooled_size, size}) {
    out.emplace_back(n, NAN);
  }
  const auto output = [&](int n) { return out[n].data(); };
  Index peak = 0;
  TestDevice device(peak);
  const Floats bias(g.filters, 0.5f), twos(c, 2);
  const cpu::Epilogue epilogue = cpu::fold_batch_norm(
      device, {0, g.filters, nullptr, nullptr, 0, {0, 6}}, bias.data(), nullptr, nullptr);
  const cpu::Epilogue with_shortcut{epilogue.scale, epilogue.shift, dy.data(), epilogue.bounds};
  cpu::conv(device, g, x.data(), kernel.data(), output(0), &with_shortcut);
  const cpu::NormParams norm{size / c, c, twos.data(), twos.data(), 0.5f, {0, INFINITY}};
  cpu::batch_norm(device, norm, x.data(), nullptr, output(1), output(2), output(3));
  cpu::batch_norm_grad(device, norm, x.data(), output(2), output(3), x.data(), output(4), output(5),
                       output(6));
  std::vector<int> argmax_indices(pooled_size);
  cpu::max_pool(device, pool_geometry, false, x.data(), output(7), argmax_indices.data());
  cpu::max_pool_grad(device, pool_geometry, argmax_indices.data(), output(7), output(8));
  float* const interleaved = output(9);
  cpu::interleave(device, {size / c, c, 1}, x.data(), output(1), &interleaved);
  cpu::interleave_grad(device, {size / c, c, 1}, &interleaved, output(10), output(11));
  Floats scale(g.batch);
  cpu::standardize(device, g.batch, size / g.batch, 0.5f, x.data(), output(12), scale.data());
  cpu::standardize_grad(device, g.batch, size / g.batch, output(12), scale.data(), output(1),
                        output(13));
  const float rgb_values[] = {1, 2, 3};
  cpu::normalize(device, {size, 1, rgb_values, rgb_values}, x.data(), output(14));
  const std::vector<cpu::Stage> stages{
      {unit_stride.get_geometry(x_shape, pool_size, nullptr), nullptr, {}, false},
      {g, kernel.data(), epilogue, false},
      {pool_geometry, nullptr, {}, false}};
  cpu::run_pipeline(device, stages, x.data(), output(15), 1);
  Floats first_moment = x, second_moment(size, 1);
  out[16] = x;
  const std::vector<cpu::Parameter> params{
      {size, output(1), output(16), {first_moment.data(), second_moment.data()}}};
  cpu::apply_adam(device, params, 0.5f, 0.25f, 0.5f, 0.125f);
  return out;
}

void write_arrays(const std::vector<Floats>& arrays) {
  for (const Floats& array : arrays) {
    if (!array.empty()) fwrite(array.data(), sizeof(float), array.size(), stdout);
  }
}

int main(int argc, char**) {
  for (;;) {
    const Shape x_shape = read_array<Index>({5}), kernel_shape = read_array<Index>({5}),
                offsets_shape = read_array<Index>({5});
    const Window window{read_array<Index>({3}), read_array<Index>({3}), read_array<Index>({3}),
                        read_array<Index>({1})[0] != 0};
    const Geometry g = window.get_geometry(x_shape, kernel_shape, &offsets_shape);
    const Floats x = read_array<float>(x_shape), kernel = read_array<float>(kernel_shape),
                 offsets = read_array<float>(offsets_shape);
    const Floats dy = read_array<float>(get_output_shape(g));
    if (argc > 1) {
      write_arrays(run_fused(g, x_shape, x, kernel, dy));
      continue;
    }

    std::vector<Floats> out;
    for (const Floats* reference : {&dy, &x, &kernel, &dy, &x, &offsets, &kernel})
      out.emplace_back(reference->size(), NAN);
    Index peak = 0;
    cpu::conv(TestDevice(peak).as_lvalue(), g, x.data(), kernel.data(), out[0].data());
    cpu::conv_input_grad(TestDevice(peak).as_lvalue(), g, kernel.data(), dy.data(), out[1].data());
    cpu::conv_kernel_grad(TestDevice(peak).as_lvalue(), g, x.data(), dy.data(), out[2].data());
    cpu::deform_conv(TestDevice(peak).as_lvalue(), g, x.data(), offsets.data(), kernel.data(),
                     out[3].data());
    cpu::deform_conv_input_grad(TestDevice(peak).as_lvalue(), g, x.data(), offsets.data(),
                                kernel.data(), dy.data(), out[4].data(), out[5].data());
    cpu::deform_conv_kernel_grad(TestDevice(peak).as_lvalue(), g, x.data(), offsets.data(),
                                 dy.data(), out[6].data());
    fwrite(&peak, sizeof peak, 1, stdout);
    write_arrays(out);
  }
}
