// Tensors, options, devices and the runtime's small pure parts.

#include <gmock/gmock.h>

#include <numeric>

#include "pumice/pumice.hpp"
#include "runtime/device/convert.hpp"
#include "runtime/memory/sizes.hpp"
#include "runtime/plan/launcher.hpp"

namespace pumice {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Options, AreSetFromText) {
  Options options;
  options.set("tier", "matrix2");
  options.set("fuse", "off");
  options.set("packing", "channels");
  EXPECT_EQ(options.tier, Tier::matrix2);
  EXPECT_FALSE(options.fuse);
  EXPECT_EQ(name_of(options.packing), "channels");
  EXPECT_THAT([&] { options.set("storage", "disk"); },
              ThrowsMessage<InputError>(HasSubstr("auto, buffer, texture")));
  EXPECT_THROW(options.set("speed", "high"), InputError);
}

TEST(Grid, SpreadsWithinTheLimitAndWastesLittle) {
  EXPECT_EQ(runtime::spread_grid(0, 65535)[0], 0);
  for (const int64_t limit : {7, 65535}) {
    for (const int64_t groups : {int64_t{1}, limit, limit + 1, limit * limit, limit * limit + 1}) {
      const auto [x, y, z] = runtime::spread_grid(groups, limit);
      EXPECT_LE(std::max({x, y, z}), limit);
      EXPECT_GE(int64_t{x} * y * z, groups);
      EXPECT_LT(int64_t{x - 1} * y * z, groups);
    }
  }
}

TEST(Sizes, HeadroomIsAtMostAnEighth) {
  for (int64_t size = 0; size < 5000; ++size) {
    EXPECT_GE(runtime::with_headroom(size), size);
    EXPECT_LE(runtime::with_headroom(size), size + size / 8);
  }
}

TEST(Tensor, GuardsWhatItDoesNotOwn) {
  const std::array<float, 2> values{1, 2};
  Tensor borrowed = Tensor::borrow(DType::float32, {2}, values.data());
  EXPECT_EQ(borrowed.data(), values.data());
  EXPECT_THROW(borrowed.mutable_data(), InputError);
  EXPECT_THROW(Tensor::borrow(DType::float32, {2}, nullptr), InputError);
  EXPECT_THROW(Tensor(DType::float32, {2, -1}), InputError);
  EXPECT_THROW(Tensor(DType::float32, {INT64_MAX, 2}), InputError);
  EXPECT_EQ(Tensor(DType::int64, {3, 0}).bytes(), 0);
}

TEST(Tensor, ConvertsIntegersOnlyWithoutLoss) {
  const std::array<int64_t, 2> values{-3, 200};
  const Tensor tensor = Tensor::borrow(DType::int64, {2}, values.data());
  const Tensor narrow = runtime::convert(tensor, DType::int16, "x");
  EXPECT_THAT(std::span(static_cast<const int16_t*>(narrow.data()), 2),
              testing::ElementsAre(-3, 200));
  for (const DType dtype : {DType::int8, DType::uint8, DType::boolean, DType::float32}) {
    EXPECT_THROW(runtime::convert(tensor, dtype, "x"), InputError);
  }
}

TEST(Tensor, TravelsToTheDeviceAndBack) {
  // The last needs the staging buffer more than once.
  for (const int64_t count : {0, 3, 5'000'001}) {
    std::vector<int32_t> values(count);
    std::iota(values.begin(), values.end(), 1);
    const Tensor resident =
        Tensor::borrow(DType::int32, {count}, values.data()).to(Device::select());
    EXPECT_EQ(resident.device()->index, Device::select().index);
    EXPECT_THROW(resident.data(), InputError);
    const Tensor back = resident.to_host();
    EXPECT_TRUE(std::equal(values.begin(), values.end(), static_cast<const int32_t*>(back.data())));
  }
}

TEST(Device, IsSelectedByIndexOrName) {
  const Device last = Device::list().back();
  EXPECT_EQ(Device::select(std::to_string(last.index)).name, last.name);
  EXPECT_EQ(Device::select(last.name.substr(1)).name, last.name);
  EXPECT_THAT([] { Device::select("99"); }, ThrowsMessage<InputError>(HasSubstr(last.name)));
  EXPECT_THROW(Device::select("no such card"), InputError);
}

}  // namespace
}  // namespace pumice
