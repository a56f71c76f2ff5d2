#pragma once

#include <array>
#include <span>

#include "application.hpp"
#include "scene_frag.h"
#include "scene_vert.h"

/// The application's renderer, which knows nothing of Pumice. It draws scene.frag into an image.
class Scene {
 public:
  /// How it leaves the image.
  static constexpr VkImageLayout layout = VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL;

  Scene(Application& app, VkImage image, VkFormat format, VkExtent2D extent)
      : app_(app), area_{{0, 0}, extent}, pass_(make_pass(format)), pipeline_(make_pipeline()) {
    const auto view =
        app.make<VkImageView>(vkCreateImageView, vkDestroyImageView,
                              {.sType = VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO,
                               .image = image,
                               .viewType = VK_IMAGE_VIEW_TYPE_2D,
                               .format = format,
                               .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}});
    target_ = app.make<VkFramebuffer>(vkCreateFramebuffer, vkDestroyFramebuffer,
                                      {.sType = VK_STRUCTURE_TYPE_FRAMEBUFFER_CREATE_INFO,
                                       .renderPass = pass_,
                                       .attachmentCount = 1,
                                       .pAttachments = &view,
                                       .width = extent.width,
                                       .height = extent.height,
                                       .layers = 1});
  }

  void draw(VkCommandBuffer commands) const {
    const VkRenderPassBeginInfo begin{.sType = VK_STRUCTURE_TYPE_RENDER_PASS_BEGIN_INFO,
                                      .renderPass = pass_,
                                      .framebuffer = target_,
                                      .renderArea = area_};
    vkCmdBeginRenderPass(commands, &begin, VK_SUBPASS_CONTENTS_INLINE);
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_GRAPHICS, pipeline_);
    vkCmdDraw(commands, 3, 1, 0, 0);
    vkCmdEndRenderPass(commands);
  }

 private:
  VkRenderPass make_pass(VkFormat format) {
    const VkAttachmentDescription colour{.format = format,
                                         .samples = VK_SAMPLE_COUNT_1_BIT,
                                         .loadOp = VK_ATTACHMENT_LOAD_OP_DONT_CARE,
                                         .stencilLoadOp = VK_ATTACHMENT_LOAD_OP_DONT_CARE,
                                         .finalLayout = layout};
    const VkAttachmentReference use{0, VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL};
    const VkSubpassDescription only{.colorAttachmentCount = 1, .pColorAttachments = &use};
    const VkSubpassDependency after{.dstSubpass = VK_SUBPASS_EXTERNAL,
                                    .srcStageMask = VK_PIPELINE_STAGE_COLOR_ATTACHMENT_OUTPUT_BIT,
                                    .dstStageMask = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                                    .srcAccessMask = VK_ACCESS_COLOR_ATTACHMENT_WRITE_BIT,
                                    .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT};
    return app_.make<VkRenderPass>(vkCreateRenderPass, vkDestroyRenderPass,
                                   {.sType = VK_STRUCTURE_TYPE_RENDER_PASS_CREATE_INFO,
                                    .attachmentCount = 1,
                                    .pAttachments = &colour,
                                    .subpassCount = 1,
                                    .pSubpasses = &only,
                                    .dependencyCount = 1,
                                    .pDependencies = &after});
  }

  VkPipelineShaderStageCreateInfo make_stage(VkShaderStageFlagBits stage,
                                             std::span<const uint32_t> code) {
    const auto module =
        app_.make<VkShaderModule>(vkCreateShaderModule, vkDestroyShaderModule,
                                  {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                   .codeSize = code.size_bytes(),
                                   .pCode = code.data()});
    return {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
            .stage = stage,
            .module = module,
            .pName = "main"};
  }

  VkPipeline make_pipeline() {
    const std::array stages{make_stage(VK_SHADER_STAGE_VERTEX_BIT, scene_vert),
                            make_stage(VK_SHADER_STAGE_FRAGMENT_BIT, scene_frag)};
    const VkPipelineVertexInputStateCreateInfo vertices{
        VK_STRUCTURE_TYPE_PIPELINE_VERTEX_INPUT_STATE_CREATE_INFO};
    const VkPipelineInputAssemblyStateCreateInfo assembly{
        .sType = VK_STRUCTURE_TYPE_PIPELINE_INPUT_ASSEMBLY_STATE_CREATE_INFO,
        .topology = VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST};
    const VkViewport viewport{0, 0, float(area_.extent.width), float(area_.extent.height), 0, 1};
    const VkPipelineViewportStateCreateInfo viewports{
        .sType = VK_STRUCTURE_TYPE_PIPELINE_VIEWPORT_STATE_CREATE_INFO,
        .viewportCount = 1,
        .pViewports = &viewport,
        .scissorCount = 1,
        .pScissors = &area_};
    const VkPipelineRasterizationStateCreateInfo raster{
        .sType = VK_STRUCTURE_TYPE_PIPELINE_RASTERIZATION_STATE_CREATE_INFO, .lineWidth = 1};
    const VkPipelineMultisampleStateCreateInfo samples{
        .sType = VK_STRUCTURE_TYPE_PIPELINE_MULTISAMPLE_STATE_CREATE_INFO,
        .rasterizationSamples = VK_SAMPLE_COUNT_1_BIT};
    const VkPipelineColorBlendAttachmentState opaque{.colorWriteMask = 0xf};
    const VkPipelineColorBlendStateCreateInfo blend{
        .sType = VK_STRUCTURE_TYPE_PIPELINE_COLOR_BLEND_STATE_CREATE_INFO,
        .attachmentCount = 1,
        .pAttachments = &opaque};
    const VkGraphicsPipelineCreateInfo info{
        .sType = VK_STRUCTURE_TYPE_GRAPHICS_PIPELINE_CREATE_INFO,
        .stageCount = stages.size(),
        .pStages = stages.data(),
        .pVertexInputState = &vertices,
        .pInputAssemblyState = &assembly,
        .pViewportState = &viewports,
        .pRasterizationState = &raster,
        .pMultisampleState = &samples,
        .pColorBlendState = &blend,
        .layout = app_.make<VkPipelineLayout>(vkCreatePipelineLayout, vkDestroyPipelineLayout,
                                              {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO}),
        .renderPass = pass_};
    VkPipeline pipeline = VK_NULL_HANDLE;
    require(vkCreateGraphicsPipelines(app_.device, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline));
    app_.at_end([device = app_.device, pipeline] { vkDestroyPipeline(device, pipeline, nullptr); });
    return pipeline;
  }

  Application& app_;
  VkRect2D area_;
  VkRenderPass pass_;
  VkPipeline pipeline_;
  VkFramebuffer target_ = VK_NULL_HANDLE;
};
