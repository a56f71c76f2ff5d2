#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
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

/// Makes an input or output of a model a VkImage: see pumice/vulkan.h. The model's own tensor must
/// be one picture of 1 to 4 channels, which are red, green, blue and alpha in that order.
struct ImagePort {
  /// The image's VkFormat.
  int format = 0;
  /// The model's tensor is [1, height, width, channels], and not [1, channels, height, width].
  bool channels_last = false;
  /// By channel. The model's values are (pixel - mean) / deviation, for pixels from 0 to 1.
  std::array<float, 4> mean{0, 0, 0, 0};
  std::array<float, 4> deviation{1, 1, 1, 1};
};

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
  /// Where compiled shaders and tunings are kept. Empty picks PUMICE_CACHE_DIR or else the
  /// platform's folder, and "off" keeps nothing on disk.
  std::filesystem::path cache;
  /// Gets the warnings of the load and of later calls, on whichever thread is using the device. It
  /// must not call Pumice. Without it, warnings are dropped.
  std::function<void(const std::string& message)> on_warning;
  /// Is told, on the loading thread, how far a stage of the load has got. A stage may come several
  /// times. If it returns false, the load throws CancelledError.
  std::function<bool(std::string_view stage, std::int64_t done, std::int64_t total)> on_progress;
  /// By the place of the input or output.
  std::map<std::size_t, ImagePort> input_images;
  std::map<std::size_t, ImagePort> output_images;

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
