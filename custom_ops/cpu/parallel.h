// Range partitioning, a work-stealing parallel_for, and per-worker scratch buffers.
#pragma once

#include <algorithm>
#include <atomic>

#include "cpu/kernels.h"

namespace keras_gesture::cpu {

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// Chunk size that divides `total` evenly into the fewest chunks of at most `max_size`.
constexpr Index get_chunk_size(Index total, Index max_size) {
  return total ? ceil_div(total, ceil_div(total, max_size)) : 1;
}

struct Range {
  Index begin, end;

  Index size() const { return end - begin; }
  // The `n`th of `count` nearly equal subranges.
  Range split(Index n, Index count) const {
    return {begin + size() * n / count, begin + size() * (n + 1) / count};
  }
  // The `n`th subrange of length `step`; the last may be shorter.
  Range chunk(Index n, Index step) const {
    return {begin + n * step, std::min(end, begin + (n + 1) * step)};
  }
  Range operator&(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
};

// Calls job(task, worker) for each task; concurrent calls have distinct `worker` indices. A worker
// drains its own contiguous range of tasks before it steals from others, so it mostly reads data
// that it wrote in the previous op and that is still in its cache.
template <class Job>
void parallel_for(Device& device, Index task_count, const Job& job) {
  struct alignas(128) Queue {
    std::atomic<Index> claimed{0};
  };
  const int workers = static_cast<int>(std::clamp<Index>(task_count, 1, device.thread_count()));
  std::vector<Queue> queues(workers);
  const auto run_worker = [&](int worker) {
    for (int n = worker; n < worker + workers; ++n) {
      const Range owned = Range{0, task_count}.split(n % workers, workers);
      std::atomic<Index>& claimed = queues[n % workers].claimed;
      for (Index next; (next = claimed++) < owned.size();) job(owned.begin + next, worker);
    }
  };
  if (workers > 1) return device.run_workers(workers, run_worker);
  run_worker(0);
}

// Calls job(range of rows) on chunks of about 16K floats, enough to amortize the task overhead.
template <class Job>
void parallel_for_rows(Device& device, Index rows, Index row_size, const Job& job) {
  const Index step = ceil_div(16 << 10, std::max<Index>(row_size, 1));
  parallel_for(device, ceil_div(rows, step),
               [&](Index n, int) { job(Range{0, rows}.chunk(n, step)); });
}

// Smallest split factor per task, up to `max_count`, that gives at least 7/8 thread utilization.
inline Index get_split_count(const Device& device, Index tasks, Index max_count) {
  const Index threads = device.thread_count();
  Index count = 1;
  while (count < max_count && tasks * count * 8 < round_up(tasks * count, threads) * 7) ++count;
  return count;
}

// One scratch buffer per worker, padded to whole cache lines to avoid false sharing.
class WorkerScratch {
 public:
  WorkerScratch(Device& device, Index size)
      : stride_(round_up(size, 16)), data_(device.allocate(stride_ * device.thread_count())) {}
  float* operator[](int worker) const { return data_ + worker * stride_; }

 private:
  Index stride_;
  float* data_;
};

inline float* allocate_filled(Device& device, Index size, float value) {
  float* data = device.allocate(size);
  std::fill_n(data, size, value);
  return data;
}

inline const float* allocate_zeros(Device& device, Index n) {
  return allocate_filled(device, n, 0);
}

}  // namespace keras_gesture::cpu
