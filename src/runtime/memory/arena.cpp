#include "runtime/memory/arena.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/fail.hpp"

namespace pumice::runtime {
namespace {

ArenaNeeds merge(ArenaNeeds all, const ArenaNeeds& more) {
  all.blocks.resize(std::max(all.blocks.size(), more.blocks.size()));
  for (size_t i = 0; i < more.blocks.size(); ++i) {
    all.blocks[i] = std::max(all.blocks[i], more.blocks[i]);
  }
  for (const auto& [id, extent] : more.images) {
    auto& held = all.images[id];
    held = {std::max(held[0], extent[0]), std::max(held[1], extent[1])};
  }
  return all;
}

}  // namespace

int64_t ArenaNeeds::bytes() const {
  int64_t total = std::accumulate(blocks.begin(), blocks.end(), int64_t{0});
  for (const auto& [id, extent] : images) total += id.first * extent[0] * extent[1];
  return total;
}

bool Arena::holds(const ArenaNeeds& needs) const {
  const auto holds_image = [&](const auto& image) {
    const auto held = held_.images.find(image.first);
    return held != held_.images.end() && image.second[0] <= held->second[0] &&
           image.second[1] <= held->second[1];
  };
  return needs.blocks.size() <= held_.blocks.size() &&
         std::equal(needs.blocks.begin(), needs.blocks.end(), held_.blocks.begin(),
                    std::less_equal{}) &&
         std::ranges::all_of(needs.images, holds_image);
}

void Arena::grow(const ArenaNeeds& needs) {
  // Nothing in the arena outlives a call, so the old memory can go before the new comes.
  const ArenaNeeds all = merge(std::exchange(held_, {}), needs);
  blocks_.clear();
  images_.clear();
  check_available(*context_, all.bytes(), "the activations");

  std::vector<gpu::Buffer> blocks;
  blocks.reserve(all.blocks.size());
  for (const int64_t bytes : all.blocks) blocks.emplace_back(context_, bytes, gpu::Memory::device);
  std::map<ArenaNeeds::ImageId, gpu::Image> images;
  if (!all.images.empty()) {
    gpu::Commands commands(context_);
    for (const auto& [id, extent] : all.images) {
      commands.initialize(images[id] = gpu::Image(context_, id.first, extent[0], extent[1]));
    }
    commands.run();
  }
  blocks_ = std::move(blocks);
  images_ = std::move(images);
  held_ = all;
}

void Arena::poison(gpu::Commands& commands) const {
  for (const gpu::Buffer& block : blocks_) commands.poison(block);
  for (const auto& [id, image] : images_) commands.poison(image);
}

void check_available(const gpu::Context& context, int64_t bytes, std::string_view what) {
  const int64_t available = context.available_bytes();
  if (bytes <= available) return;
  fail<DeviceError>("not enough memory on {} for {}: {} bytes are needed and {} are available",
                    context.capabilities().device.name, what, bytes, available);
}

}  // namespace pumice::runtime
