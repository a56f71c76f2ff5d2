#pragma once

#include <map>
#include <vector>

#include "gpu/commands.hpp"

namespace pumice::runtime {

/// The memory that a plan's activations need.
struct ArenaNeeds {
  /// An image's bytes per texel, and its number among those of that kind.
  using ImageId = std::pair<int, int>;

  std::vector<int64_t> blocks;
  /// Width and height.
  std::map<ImageId, std::array<int64_t, 2>> images;

  int64_t bytes() const;
};

/// The buffers and images for a model's activations, which all its plans use in turn.
class Arena {
 public:
  explicit Arena(std::shared_ptr<gpu::Context> context) : context_(std::move(context)) {}

  bool holds(const ArenaNeeds& needs) const;
  /// Replaces the memory by enough for these needs and for those before. If that fails, the arena
  /// is left empty.
  void grow(const ArenaNeeds& needs);

  int64_t bytes() const { return held_.bytes(); }
  const gpu::Buffer& block(int index) const { return blocks_[index]; }
  const gpu::Image& image(ArenaNeeds::ImageId id) const { return images_.at(id); }
  void poison(gpu::Commands& commands) const;

 private:
  std::shared_ptr<gpu::Context> context_;
  ArenaNeeds held_;
  std::vector<gpu::Buffer> blocks_;
  std::map<ArenaNeeds::ImageId, gpu::Image> images_;
};

/// Throws DeviceError if the device has not got so many bytes left for `what`.
void check_available(const gpu::Context& context, int64_t bytes, std::string_view what);

}  // namespace pumice::runtime
