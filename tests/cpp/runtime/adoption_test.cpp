// Pumice on the device of an application, which has validation layers of its own.

#include <gmock/gmock.h>

#include <cstring>
#include <numeric>

#include "../../../examples/upscale/application.hpp"
#include "embedding_file.hpp"
#include "platform/system.hpp"

namespace pumice::embedding {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

VKAPI_ATTR VkBool32 VKAPI_CALL fail_on_message(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                               VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                                               const VkDebugUtilsMessengerCallbackDataEXT* data,
                                               void* /*user*/) {
  ADD_FAILURE() << data->pMessage;
  return VK_FALSE;
}

std::unique_ptr<Application> start_application(uint32_t version) {
  const auto entry = reinterpret_cast<PFN_vkGetInstanceProcAddr>(platform::vulkan_entry_point());
  if (!platform::environment_flag("PUMICE_VALIDATE")) {
    return std::make_unique<Application>(entry, VkInstanceCreateInfo{}, version);
  }
  const char* layer = "VK_LAYER_KHRONOS_validation";
  const std::array extensions{VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                              VK_EXT_LAYER_SETTINGS_EXTENSION_NAME};
  const VkBool32 on = VK_TRUE;
  const auto enable = [&](const char* name) {
    return VkLayerSettingEXT{layer, name, VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &on};
  };
  const std::array settings{enable("validate_sync"), enable("syncval_shader_accesses_heuristic")};
  const VkLayerSettingsCreateInfoEXT checks{VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT,
                                            nullptr, settings.size(), settings.data()};
  auto app = std::make_unique<Application>(
      entry,
      VkInstanceCreateInfo{.pNext = &checks,
                           .enabledLayerCount = 1,
                           .ppEnabledLayerNames = &layer,
                           .enabledExtensionCount = extensions.size(),
                           .ppEnabledExtensionNames = extensions.data()},
      version);
  const VkDebugUtilsMessengerCreateInfoEXT info{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
      .pfnUserCallback = fail_on_message};
  VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
  require(
      CALL(*app, vkCreateDebugUtilsMessengerEXT)(app->gpu.instance, &info, nullptr, &messenger));
  app->at_end([messenger, &app = *app] {
    CALL(app, vkDestroyDebugUtilsMessengerEXT)(app.gpu.instance, messenger, nullptr);
  });
  return app;
}

VulkanDevice open_with_all_features(Application& app) {
  VulkanFeatures wanted(app.gpu);
  const VkPhysicalDeviceTimelineSemaphoreFeatures timelines{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES, wanted.chain(), VK_TRUE};
  return app.open(wanted.extensions(), &timelines);
}

Options on(const VulkanDevice& device, Options options = {}) {
  options.device = std::to_string(device.device().index);
  return options;
}

TEST(Adoption, UsesOnlyWhatWasEnabled) {
  for (const uint32_t version : {VK_API_VERSION_1_1, VK_API_VERSION_1_3}) {
    const auto app = start_application(version);
    const VulkanDevice device = app->open({}, nullptr);
    EXPECT_EQ(device.device().tier, Tier::baseline);
    const Model model = method("scale", on(device, {.precision = Precision::fast}));
    const Tensor x = full({2, 16}, 3).to(device.device());
    EXPECT_THAT(floats(model.run({x, full({1}, large_gain)}).at(0)), Each(3));
    EXPECT_GT(app->queue_uses, 0);
    EXPECT_THAT(
        [&] {
          method("picture", on(device, {.output_images = {{0, {VK_FORMAT_B8G8R8A8_UNORM}}}}));
        },
        testing::Throws<UnsupportedError>());
    // Nothing of these may be left when the device is destroyed.
    for (int i = 0; i < 3; ++i) model.submit({x, full({1}, 1)});
  }
}

TEST(Adoption, FindsFeaturesInTheStructuresOfVulkansVersions) {
  const auto app = start_application(VK_API_VERSION_1_3);
  VkPhysicalDeviceVulkan13Features newer{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceVulkan12Features older{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                         &newer};
  VkPhysicalDeviceFeatures2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &older};
  CALL(*app, vkGetPhysicalDeviceFeatures2)(app->gpu.physical_device, &all);
  const VulkanDevice device = app->open({}, &older);
  EXPECT_EQ(device.device().tier, std::min(Device::list().front().tier, Tier::subgroup));
  const Model model = method("scale", on(device, {.precision = Precision::fp16}));
  EXPECT_THAT(floats(model.run({full({2, 16}, 3), full({1}, 1)}).at(0)), Each(3));
}

class Adopted : public testing::Test {
 protected:
  static constexpr VkExtent2D extent{7, 5};
  static constexpr size_t image_bytes = 7 * 5 * 4;

  /// Row `index` of `rows`, each of which has 256 bytes to itself.
  Tensor row(int index) const {
    return device.wrap(DType::float32, {1, 16}, rows.handle, 256 * index, 64);
  }
  std::span<float> values(int index) const {
    return {static_cast<float*>(rows.mapped) + 64 * index, 16};
  }

  VkSemaphore timeline() {
    const VkSemaphoreTypeCreateInfo type{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                         VK_SEMAPHORE_TYPE_TIMELINE};
    return app->make<VkSemaphore>(CALL(*app, vkCreateSemaphore), CALL(*app, vkDestroySemaphore),
                                  {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type});
  }

  void signal(VkSemaphore semaphore, uint64_t value) {
    const VkSemaphoreSignalInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, nullptr, semaphore,
                                     value};
    require(CALL(*app, vkSignalSemaphore)(app->device, &info));
  }

  void await(VkSemaphore semaphore, uint64_t value) {
    const VkSemaphoreWaitInfo info{
        VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, nullptr, 0, 1, &semaphore, &value};
    require(CALL(*app, vkWaitSemaphores)(app->device, &info, 60'000'000'000));
  }

  static uint8_t byte_at(size_t place) { return uint8_t(place * 37 % 256); }

  /// An image of `byte_at`, as a copy leaves it.
  Tensor filled_image(VkFormat format) {
    const auto staging = app->buffer(image_bytes, VK_BUFFER_USAGE_TRANSFER_SRC_BIT);
    for (size_t i = 0; i < image_bytes; ++i) static_cast<uint8_t*>(staging.mapped)[i] = byte_at(i);
    const VkImage image =
        app->image(format, extent, VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT);
    constexpr VkImageLayout layout = VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL;
    app->run(app->record([&](VkCommandBuffer commands) {
      const VkImageMemoryBarrier ready{.sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
                                       .dstAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
                                       .newLayout = layout,
                                       .image = image,
                                       .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}};
      CALL(*app, vkCmdPipelineBarrier)(commands, VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT,
                                       VK_PIPELINE_STAGE_TRANSFER_BIT, 0, 0, nullptr, 0, nullptr, 1,
                                       &ready);
      const VkBufferImageCopy region = Application::all_of(extent);
      CALL(*app, vkCmdCopyBufferToImage)(commands, staging.handle, image, layout, 1, &region);
    }));
    return device.wrap(image, format, extent, layout);
  }

  /// The bytes of an image that the model writes, read with no wait between the two.
  template <class Channel = uint8_t>
  std::vector<Channel> written_by(const Model& model, const Tensor& input, VkFormat format) {
    constexpr VkImageLayout layout = VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL;
    const VkImage image =
        app->image(format, extent, VK_IMAGE_USAGE_STORAGE_BIT | VK_IMAGE_USAGE_TRANSFER_SRC_BIT);
    const auto staging =
        app->buffer(image_bytes * sizeof(Channel), VK_BUFFER_USAGE_TRANSFER_DST_BIT);
    const Call call = model.submit({input}, {device.wrap(image, format, extent, layout)});
    if (call.done()) call.result();
    app->run(app->record([&](VkCommandBuffer commands) {
      const VkBufferImageCopy region = Application::all_of(extent);
      CALL(*app, vkCmdCopyImageToBuffer)(commands, image, layout, staging.handle, 1, &region);
    }));
    call.result();
    const auto* first = static_cast<const Channel*>(staging.mapped);
    return {first, first + image_bytes};
  }

  std::unique_ptr<Application> app = start_application(VK_API_VERSION_1_3);
  VulkanDevice device = open_with_all_features(*app);
  Application::Buffer rows =
      app->buffer(1024, VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT);
};

TEST_F(Adopted, ABufferIsATensorAtAnyOffset) {
  EXPECT_EQ(device.device().tier, Device::list().front().tier);
  std::fill_n(static_cast<float*>(rows.mapped), 256, -1.0F);
  std::iota(values(1).begin(), values(1).end(), 0.0F);
  const Model model = method("branch", on(device));
  model.submit({row(1)}, {row(2)}).result();
  EXPECT_EQ(values(2)[15], 30);
  EXPECT_EQ(floats(row(2)).at(15), 30);
  EXPECT_EQ(std::count(values(0).data(), values(0).data() + 256, -1.0F), 256 - 32);

  EXPECT_THROW(model.submit({row(1)}, {row(1)}).result(), InputError);
  EXPECT_THROW(device.wrap(DType::float32, {16}, rows.handle, 4, 64), InputError);
  EXPECT_THROW(device.wrap(DType::float32, {9}, rows.handle, 0, 36), InputError);
}

TEST_F(Adopted, ACallWaitsForAndSignalsSemaphoresEvenIfItFails) {
  const Model model = method("scale", on(device, {.precision = Precision::fp16}));
  const VkSemaphore start = timeline();
  const VkSemaphore end = timeline();
  const auto between =
      app->make<VkSemaphore>(CALL(*app, vkCreateSemaphore), CALL(*app, vkDestroySemaphore),
                             {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO});
  const Tensor one = full({1}, 1);
  const Call first = VulkanDevice::submit(model, {row(0), one}, {row(1)}, {{start, 1}}, {{end, 1}});
  EXPECT_FALSE(first.done());
  std::ranges::fill(values(0), 5);
  signal(start, 1);
  const Call wrong = VulkanDevice::submit(model, {row(0)}, {row(3)}, {{end, 1}}, {{between}});
  const Call second = VulkanDevice::submit(model, {row(1), one}, {row(2)}, {{between}}, {{end, 2}});
  await(end, 2);
  EXPECT_THAT(values(2), Each(5));
  second.result();
  EXPECT_THROW(wrong.result(), InputError);
}

TEST_F(Adopted, AnOverflowThatTheApplicationMayHaveSeenIsAnErrorOnce) {
  const Model model = method("scale", on(device, {.precision = Precision::fp16}));
  std::ranges::fill(values(0), 5);
  const auto call = [&] { model.submit({row(0), full({1}, large_gain)}, {row(1)}).result(); };
  EXPECT_THAT(call, ThrowsMessage<UnsupportedError>(HasSubstr("too large for fp16")));
  call();
  EXPECT_THAT(values(1), Each(5));
}

TEST_F(Adopted, ARecordedCallRunsAgainAndAgainWithItsState) {
  const Model model = method("step", on(device));
  const Model reference = model.clone();
  const Tensor token = device.wrap(DType::int64, {1}, rows.handle, 0, 32);
  std::optional<VulkanRecording> recording;
  const VkCommandBuffer commands = app->record([&](VkCommandBuffer open) {
    const std::vector inputs{token, id(1), full({1}, 1)};
    EXPECT_THROW(VulkanRecording(method("branch", on(device)), open, {row(1)}, {row(2)}),
                 UnsupportedError);
    EXPECT_THROW(VulkanRecording(model, open, inputs, {full({1, 16}, 0)}), InputError);
    recording.emplace(model, open, inputs, std::vector{row(1)});
  });
  for (const int64_t value : {1, 8, 2, 3}) {
    std::memcpy(rows.mapped, &value, sizeof(value));
    app->run(commands);
    if (value == 8) {
      EXPECT_THROW(recording->check(), InputError);
      continue;
    }
    recording->check();
    EXPECT_EQ(floats(row(1)), floats(reference.run({id(value), id(1), full({1}, 1)}).at(0)));
  }
}

TEST_F(Adopted, ImagesOfEachOrderAreReadAndWritten) {
  constexpr VkFormat rgba = VK_FORMAT_R8G8B8A8_UNORM;
  constexpr VkFormat bgra = VK_FORMAT_B8G8R8A8_UNORM;
  for (const auto& [from, to] :
       {std::pair(rgba, rgba), {bgra, rgba}, {VK_FORMAT_R8G8B8A8_SRGB, bgra}}) {
    SCOPED_TRACE(from);
    const Model model = method(
        "picture", on(device, {.input_images = {{0, {from}}}, .output_images = {{0, {to}}}}));
    std::vector<uint8_t> expected(image_bytes, 255);
    for (size_t i = 0; i < image_bytes; ++i) {
      const size_t channel = from == to ? i % 4 : 2 - i % 4;
      if (i % 4 < 3) expected[i] = i / 4 % extent.width == 0 ? 0 : byte_at(i / 4 * 4 - 4 + channel);
    }
    EXPECT_EQ(written_by(model, filled_image(from), to), expected);
    // The convolution reads the image itself, and one more kernel writes the other.
    EXPECT_LE(model.stats().dispatches, 2);
  }
}

TEST_F(Adopted, AnImageIsNormalisedByChannelBeforeItIsPadded) {
  constexpr VkFormat in_floats = VK_FORMAT_R32G32B32A32_SFLOAT;
  const ImagePort from{VK_FORMAT_R8G8B8A8_UNORM, false, {0.5, 0.25, 0.25, 0}, {0.5, 2, 4, 1}};
  const ImagePort to{in_floats, false, {1, 2, 3, 0}, {3, 2, 1, 1}};
  const Model model =
      method("picture", on(device, {.input_images = {{0, from}}, .output_images = {{0, to}}}));
  const auto pixels = written_by<float>(model, filled_image(VK_FORMAT_R8G8B8A8_UNORM), in_floats);
  for (size_t i = 0; i < image_bytes; ++i) {
    const size_t c = i % 4;
    const float value = i / 4 % extent.width == 0
                            ? 0
                            : (float(byte_at(i - 4)) / 255 - from.mean[c]) / from.deviation[c];
    EXPECT_NEAR(pixels[i], c == 3 ? 1 : value * to.deviation[c] + to.mean[c], 1e-5) << i;
  }
}

TEST_F(Adopted, BytesWithTheirChannelsLastTakeOneKernel) {
  constexpr VkFormat rgba = VK_FORMAT_R8G8B8A8_UNORM;
  const ImagePort port{.format = rgba, .channels_last = true};
  const Model model =
      method("invert", on(device, {.input_images = {{0, port}}, .output_images = {{0, port}}}));
  const std::vector<uint8_t> pixels = written_by(model, filled_image(rgba), rgba);
  for (size_t i = 0; i < image_bytes; ++i) EXPECT_EQ(pixels[i], 255 - byte_at(i)) << i;
  EXPECT_EQ(model.stats().dispatches, 1);
}

TEST_F(Adopted, OneChannelIsReadFromRedAndWrittenAsGreyUnderAnyOptions) {
  constexpr VkFormat rgba = VK_FORMAT_R8G8B8A8_UNORM;
  const Options tuned{.tune = true, .tune_seconds = 0.3, .cache = "off"};
  for (Options options : {Options{.storage = Storage::texture, .fuse = false}, tuned}) {
    options.input_images[0] = options.output_images[0] = {rgba};
    const auto pixels =
        written_by(method("lighten", on(device, options)), filled_image(rgba), rgba);
    for (size_t i = 0; i < image_bytes; ++i) {
      EXPECT_EQ(pixels[i], i % 4 == 3 ? 255 : 255 - byte_at(i / 4 * 4)) << i;
    }
  }
}

TEST_F(Adopted, TheSameThroughC) {
  pumice_vulkan_features* features = nullptr;
  VkDeviceCreateInfo created{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO};
  VkPhysicalDeviceFeatures2* chain = nullptr;
  ASSERT_EQ(pumice_vulkan_features_create(&app->gpu, &features), PUMICE_OK);
  pumice_vulkan_features_get(features, &created.ppEnabledExtensionNames,
                             &created.enabledExtensionCount, &chain);
  created.pNext = chain;
  pumice_vulkan_device_info info{app->gpu, app->device, nullptr, app->queue};
  pumice_vulkan_device* adopted = nullptr;
  EXPECT_EQ(pumice_vulkan_device_adopt(&info, &adopted), PUMICE_INPUT_ERROR);
  info.create_info = &created;
  ASSERT_EQ(pumice_vulkan_device_adopt(&info, &adopted), PUMICE_OK);
  pumice_vulkan_features_free(features);
  pumice_device_info described;
  pumice_vulkan_device_describe(adopted, &described);
  EXPECT_EQ(described.tier, name_of(device.device().tier));

  constexpr VkFormat format = VK_FORMAT_R16G16B16A16_SFLOAT;
  const std::array<float, 4> mean{1, 2, 3, 0};
  pumice_options* options = nullptr;
  pumice_model* writer = nullptr;
  pumice_model* reader = nullptr;
  for (pumice_model** model : {&writer, &reader}) {
    pumice_options_create(&options);
    pumice_options_set(options, "device", std::to_string(described.index).c_str());
    pumice_options_set(options, "method", "picture");
    if (model == &writer) pumice_vulkan_output_image(options, 0, format, 0, mean.data(), nullptr);
    if (model == &reader) pumice_vulkan_input_image(options, 0, format, 0, nullptr, nullptr);
    ASSERT_EQ(pumice_model_load(file, options, model), PUMICE_OK) << pumice_last_error();
    pumice_options_free(options);
  }

  const std::array<int64_t, 4> shape{1, 3, 5, 7};
  std::array<pumice_tensor*, 3> tensors{};
  auto& [zeros, image, result] = tensors;
  pumice_tensor_create(PUMICE_FLOAT32, 4, shape.data(), nullptr, &zeros);
  pumice_vulkan_wrap_image(
      adopted, app->image(format, extent, VK_IMAGE_USAGE_STORAGE_BIT | VK_IMAGE_USAGE_SAMPLED_BIT),
      format, extent, VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL, &image);
  pumice_vulkan_wrap_buffer(adopted, PUMICE_FLOAT32, 4, shape.data(), rows.handle, 0, 1024,
                            &result);
  const pumice_vulkan_semaphore written{timeline(), 1};
  pumice_call* call = nullptr;
  pumice_vulkan_submit(writer, &zeros, 1, &image, 1, nullptr, 0, &written, 1, &call);
  await(written.semaphore, 1);
  pumice_vulkan_recording* recording = nullptr;
  app->run(app->record([&](VkCommandBuffer commands) {
    pumice_vulkan_record(reader, commands, &tensors[1], 1, &tensors[2], 1, &recording);
  }));
  EXPECT_EQ(pumice_call_result(call, nullptr, 0), PUMICE_OK) << pumice_last_error();
  EXPECT_EQ(pumice_vulkan_recording_check(recording), PUMICE_OK) << pumice_last_error();
  for (int c = 0; c < 3; ++c) EXPECT_EQ(static_cast<float*>(rows.mapped)[35 * c + 1], mean[c]);

  pumice_vulkan_device_free(adopted);
  pumice_model_free(writer);
  pumice_model_free(reader);
  pumice_call_free(call);
  pumice_vulkan_recording_free(recording);
  std::ranges::for_each(tensors, pumice_tensor_free);
}

TEST_F(Adopted, WhatCannotBeAnImageIsRefused) {
  const ImagePort port{VK_FORMAT_R8G8B8A8_UNORM};
  const auto refuses = [](const char* why) { return ThrowsMessage<Error>(HasSubstr(why)); };
  EXPECT_THAT([&] { method("picture", {.input_images = {{0, port}}}); }, refuses("adopted"));
  EXPECT_THAT([&] { method("scale", on(device, {.input_images = {{0, port}}})); },
              refuses("1 to 4 channels"));
  EXPECT_THAT([&] { method("picture", on(device, {.output_images = {{1, port}}})); },
              refuses("has 1"));
  EXPECT_THAT(
      [&] { method("picture", on(device, {.output_images = {{0, {VK_FORMAT_R8G8B8A8_SRGB}}}})); },
      refuses("sRGB"));
  const Model model = method("picture", on(device, {.input_images = {{0, port}}}));
  const Tensor image = filled_image(VK_FORMAT_R8G8B8A8_UNORM);
  EXPECT_NEAR(floats(model.run({image}).at(0)).at(2), byte_at(4) / 255.0, 1e-6);
  EXPECT_THAT([&] { model.run({full({1, 5, 7, 4}, 0)}); }, refuses("no image"));
  EXPECT_THAT([&] { model.run({filled_image(VK_FORMAT_B8G8R8A8_UNORM)}); }, refuses("VkFormat"));
  EXPECT_THAT([&] { image.to_host(); }, refuses("an image"));
}

}  // namespace
}  // namespace pumice::embedding
