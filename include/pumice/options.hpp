#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "pumice/api.hpp"

namespace pumice {

/// `model` keeps the model's own dtypes. `fp16` stores floats in 16 bits and accumulates in 32.
/// `fast` is `fp16` with narrower arithmetic where that is quicker: short sums in fp16, and int8
/// activations against quantised weights.
enum class Precision { model, fp16, fast };

enum class Storage { automatic, buffer, texture };

/// The dimension that lies in a texel, or innermost: the last, second last or third last.
enum class Packing { automatic, width, height, channels };

/// The highest family of kernels to use. `matrix` is KHR cooperative matrices; `matrix2` has no
/// kernels of its own, and runs those.
enum class Tier { automatic, baseline, subgroup, matrix, matrix2 };

/// `minimum` acts as the weakest Vulkan 1.1 device.
enum class Limits { device, minimum };

/// What a call does when it fails a guard of unknown origin: a condition on sizes that a plain
/// `torch.export` recorded, for a branch of the model or for no reason of the model's.
enum class Guards { warn, strict };

struct PUMICE_API Options {
  /// An index or part of a name. Empty picks the best: discrete, then integrated, then software.
  std::string device;
  Precision precision = Precision::model;
  Storage storage = Storage::automatic;
  Packing packing = Packing::automatic;
  Tier tier = Tier::automatic;
  Limits limits = Limits::device;
  bool fuse = true;
  /// Which of a file's methods to load. Empty picks "forward", or the only one.
  std::string method;
  /// A folder that `pumice shaders MODEL --output DIR` wrote, to take the model's shaders from.
  /// It is only read. Empty compiles them at load.
  std::filesystem::path shaders;
  Guards guards = Guards::warn;
  /// Times the candidate kernels on the device during the load, and keeps the fastest for later
  /// loads, which use them without this.
  bool tune = false;
  /// About how long that may take. The next tuning goes on from where this one had to stop.
  double tune_seconds = 50;
  /// For a model that draws random numbers: one seed gives the same ones on every device. Without
  /// it, each load draws others.
  std::optional<std::uint64_t> seed;

  /// Sets an option from text, as in `set("storage", "auto")` or `set("fuse", "off")`.
  /// Throws InputError for an unknown name or value.
  void set(std::string_view name, std::string_view value);
};

PUMICE_API std::string_view name_of(Precision precision);
PUMICE_API std::string_view name_of(Storage storage);
PUMICE_API std::string_view name_of(Packing packing);
PUMICE_API std::string_view name_of(Tier tier);
PUMICE_API std::string_view name_of(Limits limits);
PUMICE_API std::string_view name_of(Guards guards);

}  // namespace pumice
