// Compiling GLSL, and the cache on disk.

#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "pumice/error.hpp"
#include "shader/cache.hpp"
#include "shader/footprint.hpp"

namespace pumice::shader {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view source = R"(#version 450
layout(local_size_x = 16, local_size_y = 4) in;
layout(binding = 0) buffer Data { vec4 data[]; };
shared vec4 tile[10][3];
shared uint count;
void main() { tile[0][0] = data[0]; count = 1u; barrier(); data[1] = tile[count][1]; }
)";

class Compile : public testing::Test {
 protected:
  void SetUp() override {
    if (!has_compiler()) GTEST_SKIP() << "built without glslang";
  }
};

TEST_F(Compile, TargetsTheVersionOfItsTier) {
  EXPECT_EQ(compile(source, Tier::subgroup)[1], 0x10300);
  EXPECT_EQ(compile(source, Tier::matrix)[1], 0x10600);
}

TEST_F(Compile, MeasuresAWorkgroup) {
  for (const Tier tier : {Tier::baseline, Tier::matrix}) {
    const Footprint measured = footprint(compile(source, tier));
    EXPECT_EQ(measured.invocations, 64);
    EXPECT_EQ(measured.shared_bytes, 10 * 3 * 16 + 4);
  }
}

TEST_F(Compile, AnErrorNamesFileAndLine) {
  constexpr std::string_view bad = R"(#version 450
#extension GL_GOOGLE_cpp_style_line_directive : require
#line 17 "broken.glsl"
void main() { undeclared = 1; }
)";
  EXPECT_THAT([&] { compile(bad, Tier::baseline); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("broken.glsl:17")));
}

class DiskCache : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder); }

  std::vector<fs::path> files() const { return {fs::directory_iterator(folder), {}}; }

  const fs::path folder =
      fs::temp_directory_path() / ("pumice-cache-" + std::to_string(std::random_device()()));
  const std::vector<std::byte> value = std::vector<std::byte>(1001, std::byte{7});
};

TEST_F(DiskCache, KeepsValuesByKey) {
  Cache(folder).store("a", value);
  EXPECT_EQ(Cache(folder).find("a"), value);
  EXPECT_EQ(Cache(folder).find("b"), std::nullopt);
  EXPECT_EQ(files().size(), 1);
}

TEST_F(DiskCache, ADamagedEntryIsAMiss) {
  Cache cache(folder);
  for (const int size : {0, 5, 16, 500, 1016, 2000}) {
    cache.store("a", value);
    fs::resize_file(files()[0], size);
    EXPECT_EQ(cache.find("a"), std::nullopt) << size;
  }
  for (const int position : {0, 1000, 1016}) {
    cache.store("a", value);
    std::fstream file(files()[0], std::ios::in | std::ios::out | std::ios::binary);
    const int old = file.seekg(position).get();
    file.seekp(position).put(char(old ^ 1)).flush();
    EXPECT_EQ(cache.find("a"), std::nullopt) << position;
  }
}

TEST_F(DiskCache, AnEntryUnderAnotherNameIsAMiss) {
  Cache cache(folder);
  cache.store("a", value);
  cache.store("b", value);
  const auto paths = files();
  fs::copy_file(paths[0], paths[1], fs::copy_options::overwrite_existing);
  EXPECT_NE(cache.find("a").has_value(), cache.find("b").has_value());
}

TEST_F(DiskCache, WorksWithoutAFolderItCanWrite) {
  std::ofstream(folder) << "a file is in the way";
  for (const auto& place : {std::optional(folder / "inner"), std::optional<fs::path>()}) {
    Cache cache(place);
    cache.store("a", value);
    EXPECT_EQ(cache.find("a"), std::nullopt);
    if (has_compiler()) {
      EXPECT_EQ(compile(source, Tier::baseline, cache), compile(source, Tier::baseline));
    }
    cache.trim();
  }
}

TEST_F(DiskCache, TrimsItsOwnLeastRecentlyUsedFiles) {
  Cache cache(folder, 10'000);
  for (int i = 0; i < 20; ++i) cache.store(std::to_string(i), value);
  std::ofstream(folder / "notes.txt") << "not the cache's";
  std::ofstream(folder / ".0123456789abcdef.partial") << "of a process that was killed";
  const auto yesterday = fs::file_time_type::clock::now() - std::chrono::hours(24);
  for (const fs::path& path : files()) fs::last_write_time(path, yesterday);
  ASSERT_TRUE(cache.find("3"));
  std::ofstream(folder / ".fedcba9876543210.partial") << "being written";

  cache.trim();
  uintmax_t total = 0;
  for (const fs::path& path : files()) total += fs::file_size(path);
  EXPECT_LE(total, 10'000);
  EXPECT_TRUE(cache.find("3"));
  EXPECT_TRUE(fs::exists(folder / "notes.txt"));
  EXPECT_FALSE(fs::exists(folder / ".0123456789abcdef.partial"));
  EXPECT_TRUE(fs::exists(folder / ".fedcba9876543210.partial"));
}

}  // namespace
}  // namespace pumice::shader
