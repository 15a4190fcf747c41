// Low-latency fork-join on top of a framework's thread pool.
//
// Waking a thread takes as long as a small op. So the caller never waits for a worker that has not
// started, and an idle worker spins briefly for the next op before it returns to the thread pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace keras_gesture {

// Yields until `condition` is true or 200 µs elapse; returns its last value.
template <class Condition>
bool spin_wait(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (!condition() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  return condition();
}

// Jobs that threads claim through an atomic counter.
class JobBatch {
 public:
  JobBatch(int count, const std::function<void(int)>& job) : count_(count), job_(job) {}

  bool all_claimed() const { return next_ >= count_; }

  void run_jobs() {
    for (int n = next_++; n < count_; n = next_++) {
      job_(n);
      const std::lock_guard lock(mutex_);
      if (++done_ == count_) done_signal_.notify_one();
    }
  }

  void wait() {
    const auto all_done = [&] { return done_ == count_; };
    if (spin_wait(all_done)) return;
    std::unique_lock lock(mutex_);
    done_signal_.wait(lock, all_done);
  }

 private:
  const int count_;
  const std::function<void(int)>& job_;  // Dangles after wait(), when all jobs are claimed.
  std::atomic<int> next_{0}, done_{0};
  std::mutex mutex_;
  std::condition_variable done_signal_;
};

class WorkerPool {
 public:
  // Calls job(0) to job(count - 1). At most count - 1 workers are scheduled across all callers,
  // which leaves `pool` one thread for other work.
  template <class Pool>
  static void run(Pool& pool, int count, const std::function<void(int)>& job) {
    static WorkerPool* const self = new WorkerPool;  // Leaked: workers may outlive main().
    const auto batch = std::make_shared<JobBatch>(count, job);
    for (int n = self->enqueue(batch, count - 1); n > 0; --n)
      pool.Schedule([] { self->run_worker(); });
    batch->run_jobs();
    batch->wait();
  }

 private:
  // Returns the number of additional workers to schedule.
  int enqueue(const std::shared_ptr<JobBatch>& batch, int worker_count) {
    const std::lock_guard lock(mutex_);
    drop_claimed();
    queue_.push_back(batch), ++generation_;
    const int missing = std::max(worker_count - worker_count_, 0);
    worker_count_ += missing;
    return missing;
  }

  // A worker that finds the queue empty after spinning exits. If other threads took the jobs, it
  // had no core of its own, and rescheduling lets the OS wake it on an idle one.
  void run_worker() {
    std::unique_lock lock(mutex_);
    for (bool waited = false;;) {
      drop_claimed();
      const std::shared_ptr<JobBatch> batch = queue_.empty() ? nullptr : queue_.front();
      if (!batch && waited) break;
      const unsigned observed = generation_;
      lock.unlock();
      waited = !batch;
      batch ? batch->run_jobs() : void(spin_wait([&] { return generation_ != observed; }));
      if (!spin_wait([&] { return lock.owns_lock() || lock.try_lock(); })) lock.lock();
    }
    --worker_count_;
  }

  void drop_claimed() {
    while (!queue_.empty() && queue_.front()->all_claimed()) queue_.pop_front();
  }

  std::mutex mutex_;
  std::deque<std::shared_ptr<JobBatch>> queue_;
  std::atomic<unsigned> generation_{0};
  int worker_count_ = 0;
};

}  // namespace keras_gesture
