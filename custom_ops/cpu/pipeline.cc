// Depth-first layer fusion: runs stages on chunks of frames so that intermediates stay in cache.
#include <cstring>

#include "cpu/parallel.h"

namespace keras_gesture::cpu {
namespace {

// After reset(), the nth allocation reuses the previous nth buffer if that is large enough.
class ScratchArena final : public Device {
 public:
  explicit ScratchArena(Device& device) : device_(device) {}

  Device& reset() {
    used_ = 0;
    return *this;
  }
  int thread_count() const override { return device_.thread_count(); }
  void run_workers(int n, const std::function<void(int)>& f) override { device_.run_workers(n, f); }
  float* allocate(Index size) override {
    if (used_ == buffers_.size()) buffers_.push_back({nullptr, -1});
    auto& [data, capacity] = buffers_[used_++];
    if (capacity < size) data = device_.allocate(capacity = size);
    return data;
  }

 private:
  Device& device_;
  std::vector<std::pair<float*, Index>> buffers_;
  size_t used_ = 0;
};

Index frame_size(const Geometry& g) { return g.output[1] * g.output[2] * g.filters; }

// The temporal receptive field of output `frames`, including padding.
Range input_frames(const Geometry& g, Range frames) {
  const Index span = (g.window[0] - 1) * g.dilation[0] + 1;
  return {frames.begin * g.stride[0] - g.pad[0], (frames.end - 1) * g.stride[0] - g.pad[0] + span};
}

// A chunk is either several whole samples or a range of frames of one sample.
class Pipeline {
 public:
  Pipeline(Device& device, const std::vector<Stage>& stages, const float* x, Index budget)
      : device_(device), stages_(stages), last_(stages.size() - 1), x_(x), buffers_(last_) {
    const Geometry& last = stages.back().g;
    Index max_size = 1;
    for (Index n = 0; n < last_; ++n) {
      max_size = std::max(max_size, stages[n].g.output[0] * frame_size(stages[n].g));
    }
    batch_step_ = get_chunk_size(last.batch, std::max<Index>(budget / max_size, 1));
    frame_step_ = get_chunk_size(last.output[0], ceil_div(last.output[0] * budget, max_size));
    for (Index n = last_, count = frame_step_; n > 0; --n) {
      const Geometry& g = stages[n].g;
      count = fits_budget() ? g.input[0] : std::min(input_frames(g, {0, count}).size(), g.input[0]);
      buffers_[n - 1].data = device.allocate(batch_step_ * count * frame_size(stages[n - 1].g));
    }
  }

  void run(float* y) {
    const Geometry& last = stages_.back().g;
    for (Index c = 0; c < ceil_div(last.batch, batch_step_); ++c) {
      samples_ = Range{0, last.batch}.chunk(c, batch_step_);
      for (FrameBuffer& buffer : buffers_) buffer.frames = {0, 0};
      for (Index f = 0; f < ceil_div(last.output[0], frame_step_); ++f) {
        const Range frames = Range{0, last.output[0]}.chunk(f, frame_step_);
        run_stage(last_, frames, y,
                  (samples_.begin * last.output[0] + frames.begin) * frame_size(last));
      }
    }
  }

 private:
  struct FrameBuffer {
    float* data;
    Range frames;
  };

  bool fits_budget() const { return frame_step_ == stages_.back().g.output[0]; }

  // Computes `frames` of stage n's output, starting at y[i].
  void run_stage(Index n, Range frames, float* y, Index i) {
    Stage stage = stages_[n];
    Geometry& g = stage.g;
    const Range padded = input_frames(g, frames);
    const auto clamp = [&](Index frame) { return std::clamp<Index>(frame, 0, g.input[0]); };
    const Range valid =
        fits_budget() ? Range{0, g.input[0]} : Range{clamp(padded.begin), clamp(padded.end)};
    const Index t0 = samples_.begin * g.input[0] + valid.begin;
    const float* x = n ? get_frames(n - 1, valid) : x_ + t0 * g.input[1] * g.input[2] * g.channels;

    g.batch = samples_.size(), g.input[0] = valid.size(), g.output[0] = frames.size();
    g.pad[0] = valid.begin - padded.begin;
    if (!stage.kernel) return max_pool(device_.reset(), g, stage.zero_padded, x, y + i, nullptr);
    if (stage.epilogue.shortcut) stage.epilogue.shortcut += i;
    conv(device_.reset(), g, x, stage.kernel, y + i, &stage.epilogue);
  }

  // Returns `frames` of stage n's output, reusing those that overlap the previous chunk.
  const float* get_frames(Index n, Range frames) {
    FrameBuffer& buffer = buffers_[n];
    const Index size = frame_size(stages_[n].g);
    const Index reused = std::max<Index>(buffer.frames.end - frames.begin, 0);
    if (reused && frames.begin > buffer.frames.begin) {
      const float* src = buffer.data + (frames.begin - buffer.frames.begin) * size;
      parallel_for(device_, device_.thread_count(), [&](Index task, int) {
        const Range part = Range{0, size}.split(task, device_.thread_count());
        for (Index i = part.begin; i < reused * size; i += size) {
          std::memcpy(buffer.data + i, src + i, part.size() * sizeof(float));
        }
      });
    }
    buffer.frames = frames;
    if (reused < frames.size())
      run_stage(n, {frames.begin + reused, frames.end}, buffer.data, reused * size);
    return buffer.data;
  }

  ScratchArena device_;
  const std::vector<Stage>& stages_;
  const Index last_;
  const float* const x_;
  std::vector<FrameBuffer> buffers_;
  Index batch_step_, frame_step_;  // Samples and last-stage output frames per chunk.
  Range samples_;
};

}  // namespace

void run_pipeline(Device& device, const std::vector<Stage>& stages, const float* x, float* y,
                  Index budget) {
  if (stages.back().g.batch) Pipeline(device, stages, x, budget).run(y);
}

}  // namespace keras_gesture::cpu
