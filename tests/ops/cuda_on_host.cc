// Host emulation of the CUDA kernels: compiles their source and runs each thread of the grid.
//
// The lanes of a warp are coroutines that yield at each warp shuffle or vote.
#include <ucontext.h>

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#define __device__
#define __global__
#define __launch_bounds__(...)

namespace {

struct {
  unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;

constexpr int kWarpLanes = 32;
ucontext_t scheduler, lanes[kWarpLanes];
bool lane_done[kWarpLanes];
unsigned shuffle_values[2][kWarpLanes];
unsigned shuffle_counts[kWarpLanes];
std::function<void()> kernel;

// Publishes this lane's `value`, yields, and returns the values of all lanes in the warp.
template <class Value>
const unsigned* exchange_values(Value value) {
  const int lane = threadIdx.x % kWarpLanes, parity = shuffle_counts[lane]++ % 2;
  shuffle_values[parity][lane] = __builtin_bit_cast(unsigned, value);
  swapcontext(&lanes[lane], &scheduler);
  return shuffle_values[parity];
}

template <class Value>
Value __shfl_sync(unsigned, Value value, unsigned src_lane, unsigned width) {
  const unsigned bits =
      exchange_values(value)[threadIdx.x % kWarpLanes / width * width + src_lane % width];
  return __builtin_bit_cast(Value, bits);
}
float __shfl_xor_sync(unsigned mask, float value, int lane_mask) {
  return __shfl_sync(mask, value, threadIdx.x ^ lane_mask, kWarpLanes);
}
bool __any_sync(unsigned, unsigned value) {
  const unsigned* const values = exchange_values(value);
  return std::any_of(values, values + kWarpLanes, [](unsigned predicate) { return predicate; });
}
unsigned long long atomicExch(unsigned long long* dst, unsigned long long value) {
  return std::exchange(*dst, value);
}
void atomicAdd(float* dst, float value) { *dst += value; }
float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

void run_lane() {
  kernel();
  lane_done[threadIdx.x % kWarpLanes] = true;
}

void run_warp(unsigned first_thread) {
  static std::vector<char> stacks(kWarpLanes << 16);
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    getcontext(&lanes[lane]);
    lanes[lane].uc_stack = {stacks.data() + (lane << 16), 0, 1 << 16};
    lanes[lane].uc_link = &scheduler;
    makecontext(&lanes[lane], run_lane, 0);
    lane_done[lane] = false, shuffle_counts[lane] = 0;
  }
  while (!lane_done[0]) {
    for (int lane = 0; lane < kWarpLanes; ++lane) {
      threadIdx.x = first_thread + lane;
      swapcontext(&scheduler, &lanes[lane]);
    }
    for (bool done : lane_done) {
      if (done != lane_done[0]) __builtin_trap();  // Divergent warp at a shuffle.
    }
  }
}

}  // namespace

#include "cuda/deform_conv.cu"

using keras_gesture::cuda::ConvSlice;

// `arguments` is an array of pointers to the kernel arguments, as in cuLaunchKernel.
extern "C" void launch(void* function, unsigned blocks, unsigned threads, int count,
                       void** arguments) {
  const ConvSlice slice = *static_cast<ConvSlice*>(arguments[0]);
  void* p[9] = {};
  for (int n = 1; n < count; ++n) p[n - 1] = *static_cast<void**>(arguments[n]);
  using P = void*;
  const auto call = reinterpret_cast<void (*)(ConvSlice, P, P, P, P, P, P, P, P, P)>(function);
  kernel = [&] { call(slice, p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8]); };
  gridDim.x = blocks, blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (unsigned first = 0; first < threads; first += kWarpLanes) run_warp(first);
  }
}

extern "C" int get_slice_size() { return sizeof(ConvSlice); }
