// A device's optional features: each is usable by itself, and tiers only take them away.

#include <gmock/gmock.h>

#include <cstring>

#include "gpu/commands.hpp"
#include "runtime/device/open_device.hpp"
#include "shader/compile.hpp"
#include "shader/needs.hpp"

namespace pumice {
namespace {

std::shared_ptr<gpu::Context> best_context() {
  return runtime::OpenDevice::get(Device::select().index, Limits::device)->context;
}

/// What a shader with these needs makes of `formula`, where `x` is `input`.
uint32_t evaluate_on_device(const Needs& needs, const std::string& formula, uint32_t input) {
  const auto context = best_context();
  const shader::Spirv spirv =
      shader::compile("#version 450\n" + shader::declare(needs) +
                          "layout(local_size_x = SUBGROUP_SIZE) in;\n"
                          "layout(binding = 0) buffer B { uint x; uint y; };\n"
                          "void main() { uint value = " +
                          formula + "; if (gl_LocalInvocationIndex == 0) y = value; }",
                      needs.tier());
  std::vector<std::byte> driver_cache;
  const gpu::Pipeline pipeline(context,
                               {.spirv = spirv,
                                .bindings = {gpu::DescriptorType::storage_buffer},
                                .subgroup_size = needs.subgroup_size},
                               driver_cache);
  const gpu::Buffer buffer(context, 16, gpu::Memory::host);
  std::memcpy(buffer.mapped(), &input, 4);
  buffer.flush();
  gpu::Commands commands(context);
  commands.bind(pipeline, std::array{gpu::Descriptor{&buffer, 0, 16}}, {});
  commands.dispatch({1, 1, 1});
  commands.run();
  buffer.invalidate();
  uint32_t result = 0;
  std::memcpy(&result, buffer.mapped() + 4, 4);
  return result;
}

TEST(Features, EachThatTheDeviceHasWorksWithoutTheOthers) {
  struct Use {
    Features features;
    std::string formula;
    uint32_t input;
    uint32_t expected;
  };
  const std::string to_half = "packFloat2x16(f16vec2(uintBitsToFloat(x), 0))";
  const std::vector<Use> uses = {
      {{Feature::fp16_arithmetic}, "uint(float16_t(x) * 1.5hf)", 6, 9},
      {{Feature::int8_arithmetic}, "uint(uint8_t(x) + uint8_t(200))", 100, 44},
      {{Feature::integer_dot}, "uint(dotPacked4x8EXT(int(x), 0x01020304))", 0xff010101, 8},
      // Just under 1 + 2^-10, and 2^-24.
      {{Feature::fp16_arithmetic, Feature::fp16_round_to_even}, to_half, 0x3f801fff, 0x3c01},
      {{Feature::fp16_arithmetic, Feature::fp16_subnormals}, to_half, 0x33800000, 1},
      {{Feature::fp32_special_values}, "uint(isnan(uintBitsToFloat(x) * 0.0))", 0x7f800000, 1}};
  for (const auto& [features, formula, input, expected] : uses) {
    if (!best_context()->capabilities().target.features.includes(features)) continue;
    EXPECT_EQ(evaluate_on_device({features}, formula, input), expected) << formula;
  }
}

TEST(Features, AShaderGetsTheSubgroupSizeThatItNeeds) {
  const Target& target = best_context()->capabilities().target;
  if (!target.has_subgroups()) GTEST_SKIP();
  for (int size = target.min_subgroup_size; size <= target.max_subgroup_size; size *= 2) {
    EXPECT_EQ(evaluate_on_device({.subgroup_size = size}, "gl_SubgroupSize", 0), size);
  }
}

TEST(Features, ATierIsACapOnThem) {
  const Target full = Target{
      .features = {Feature::fp16_arithmetic, Feature::integer_dot, Feature::matrices},
      .matrix_shapes = {
          {16, 16, 16}}}.with_subgroups(32);
  EXPECT_EQ(full.capped(Tier::matrix2).tier(), Tier::matrix);

  const Target subgroup = full.capped(Tier::subgroup);
  EXPECT_EQ(subgroup.tier(), Tier::subgroup);
  EXPECT_TRUE(subgroup.features.includes({Feature::fp16_arithmetic, Feature::integer_dot}));
  EXPECT_TRUE(subgroup.matrix_shapes.empty());

  const Target baseline = full.capped(Tier::baseline);
  EXPECT_TRUE(baseline.features.empty());
  EXPECT_FALSE(baseline.fits_subgroups(32, 128));

  // A device without subgroups keeps its other features.
  const Target phone{.features = {Feature::fp16_arithmetic}};
  EXPECT_EQ(phone.tier(), Tier::baseline);
  EXPECT_TRUE(phone.capped(Tier::automatic).has(Feature::fp16_arithmetic));
}

}  // namespace
}  // namespace pumice
