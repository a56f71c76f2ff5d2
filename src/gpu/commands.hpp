#pragma once

#include <array>
#include <span>
#include <vector>

#include "gpu/resources.hpp"

namespace pumice::gpu {

/// A range of a buffer, an image, or a view of texels.
struct Descriptor {
  const Buffer* buffer = nullptr;
  int64_t offset = 0;
  int64_t bytes = 0;
  const Image* image = nullptr;
  const TexelView* texels = nullptr;
};

using Grid = std::array<uint32_t, 3>;

/// `dispatch` does this itself, unless the grid is in a buffer.
void check_grid(const Grid& grid, const Target& target);

/// The last two take only copies. Where the device allows, they work beside the first.
enum class Queue { compute, upload, download };

/// Work for a queue: recorded once, then run any number of times, by one thread at a time.
/// It does not own what it refers to, and must not run once any of that is gone.
class Commands {
 public:
  /// Starts recording, with room for so many calls of `timestamp`.
  explicit Commands(const std::shared_ptr<Context>& context, int timestamps = 0);
  Commands(const std::shared_ptr<Context>& context, Queue queue);
  /// Records into the application's VkCommandBuffer, which it is for the application to submit.
  static Commands inside(const std::shared_ptr<Context>& context, void* command_buffer);
  Commands(Commands&&) = default;
  Commands& operator=(Commands&&) = default;

  /// Brings a new image into the general layout, where it stays.
  void initialize(const Image& image);
  /// Brings an image of the application's into that layout, and back into its own. Unless it is
  /// `read`, its pixels are lost, and it may have been in any layout.
  void acquire(const Image& image, bool read);
  void release(const Image& image);
  void copy(const Buffer& from, int64_t from_offset, const Buffer& to, int64_t to_offset,
            int64_t bytes);
  void clear(const Buffer& buffer);
  /// Sets every bit.
  void poison(const Buffer& buffer);
  void poison(const Image& image);

  void bind(const Pipeline& pipeline, std::span<const Descriptor> descriptors,
            std::span<const int32_t> push_constants);
  void dispatch(Grid grid);
  /// Only the workgroups with this y, of a grid that is `width` wide and one deep.
  void dispatch_row(uint32_t width, uint32_t y);
  /// Reads a Grid from the buffer at each run.
  void dispatch(const Buffer& grids, int64_t offset);

  /// What follows waits for all that went before, and sees its writes.
  void barrier();
  /// The same between dispatches alone, which may cost less.
  void compute_barrier();
  /// The same where a kernel has written the grids of later ones.
  void grid_barrier();
  /// What follows goes into a submission of its own, so that no watchdog takes it for a hang.
  void split();
  /// Whether a run is several submissions, so that one which fails may have done part of its work.
  bool is_split() const;
  /// Notes the time at which all that went before is complete.
  void timestamp();

  /// Ends recording, if it has not ended. Running does this too.
  void end();
  /// Returns when the host can see the results, or throws why it cannot. An interrupt stops work
  /// that is split before all of it has run.
  void run();
  /// Hands all the work to the device and returns. Unless this throws, `wait` must follow.
  void submit(std::span<const Signal> waits = {}, std::span<const Signal> signals = {});
  /// Whether `wait` would block.
  bool is_running() const;
  /// Returns when the host can see the results, or throws why it cannot. After an interrupt the
  /// work goes on, and this must be called again.
  void wait();
  /// The timestamps of the last run, in microseconds after the first.
  std::vector<double> times() const;

  struct Impl;

 private:
  explicit Commands(Handle<Impl> impl) : impl_(std::move(impl)) {}

  Handle<Impl> impl_;
};

}  // namespace pumice::gpu
