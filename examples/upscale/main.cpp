// Renders a frame and doubles its size with a network, in one command buffer of the application's.
// No pixel reaches the host until the result is read back for the PNG.
//
//   python examples/upscale/train.py upscaler.pt2
//   upscale upscaler.pt2 large.png [small.png]
#include <pumice/vulkan.h>

#include <iostream>
#include <optional>

#include "application.hpp"
#include "png.hpp"
#include "scene.hpp"

namespace {

constexpr VkFormat format = VK_FORMAT_R8G8B8A8_UNORM;
constexpr VkExtent2D small{320, 180};
constexpr VkExtent2D large{640, 360};

void save(Application& app, VkImage image, VkExtent2D extent, const char* path) {
  const auto pixels =
      app.buffer(VkDeviceSize{4} * extent.width * extent.height, VK_BUFFER_USAGE_TRANSFER_DST_BIT);
  app.run(app.record([&](VkCommandBuffer commands) {
    const VkBufferImageCopy region = Application::all_of(extent);
    vkCmdCopyImageToBuffer(commands, image, Scene::layout, pixels.handle, 1, &region);
  }));
  write_png(path, pixels.mapped, extent.width, extent.height);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 4) {
    std::cerr << "usage: upscale MODEL UPSCALED.png [RENDERED.png]\n";
    return 2;
  }
  // It comes first, so that all of Pumice's is gone before its device is.
  Application app(vkGetInstanceProcAddr, {}, VK_API_VERSION_1_3);
  pumice::VulkanFeatures wanted(app.gpu);
  const pumice::VulkanDevice device = app.open(wanted.extensions(), wanted.chain());
  const auto model = pumice::Model::load(argv[1], {.device = std::to_string(device.device().index),
                                                   .precision = pumice::Precision::fp16,
                                                   .input_images = {{0, {format}}},
                                                   .output_images = {{0, {format}}}});

  const VkImage rendered =
      app.image(format, small,
                VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT | VK_IMAGE_USAGE_SAMPLED_BIT |
                    VK_IMAGE_USAGE_TRANSFER_SRC_BIT);
  const VkImage upscaled =
      app.image(format, large, VK_IMAGE_USAGE_STORAGE_BIT | VK_IMAGE_USAGE_TRANSFER_SRC_BIT);
  const Scene scene(app, rendered, format, small);
  const std::vector inputs{device.wrap(rendered, format, small, Scene::layout)};
  const std::vector outputs{device.wrap(upscaled, format, large, Scene::layout)};

  std::optional<pumice::VulkanRecording> call;
  const VkCommandBuffer frame = app.record([&](VkCommandBuffer commands) {
    scene.draw(commands);
    call.emplace(model, commands, inputs, outputs);
  });
  app.run(frame);
  call->check();

  save(app, upscaled, large, argv[2]);
  if (argc == 4) save(app, rendered, small, argv[3]);
  std::cout << "upscaled in " << model.stats().dispatches << " dispatches on "
            << device.device().name << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
