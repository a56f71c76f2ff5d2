#include "pumice/options.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "ir/fail.hpp"
#include "runtime/read_real.hpp"

namespace pumice {
namespace {

using namespace std::string_view_literals;

// In the order of the enumerators.
constexpr std::array precisions{"model"sv, "fp16"sv, "fast"sv};
constexpr std::array storages{"auto"sv, "buffer"sv, "texture"sv};
constexpr std::array packings{"auto"sv, "width"sv, "height"sv, "channels"sv};
constexpr std::array tiers{"auto"sv, "baseline"sv, "subgroup"sv, "matrix"sv, "matrix2"sv};
constexpr std::array limit_sets{"device"sv, "minimum"sv};
constexpr std::array guard_modes{"warn"sv, "strict"sv};
constexpr std::array switches{"off"sv, "on"sv};

template <class Value, size_t count>
void parse(Value& option, std::string_view name, std::string_view value,
           const std::array<std::string_view, count>& values) {
  const auto found = std::ranges::find(values, value);
  if (found == values.end()) {
    fail<InputError>("option '{}': '{}' is not one of {}", name, value, fmt::join(values, ", "));
  }
  option = static_cast<Value>(found - values.begin());
}

double parse_seconds(std::string_view name, std::string_view value) {
  const double seconds = runtime::read_real(value).value_or(0);
  if (seconds <= 0) {
    fail<InputError>("option '{}': '{}' is not a number above 0", name, value);
  }
  return seconds;
}

/// A negative seed counts from 2^64, as in PyTorch.
std::optional<uint64_t> parse_seed(std::string_view name, std::string_view value) {
  if (value == "fresh") return std::nullopt;
  const bool is_negative = value.starts_with('-');
  const char* end = value.data() + value.size();
  uint64_t size = 0;
  const auto [stop, error] = std::from_chars(value.data() + int{is_negative}, end, size);
  if (error != std::errc() || stop != end || (is_negative && size > uint64_t{1} << 63)) {
    fail<InputError>("option '{}': '{}' is neither fresh nor an integer of 64 bits", name, value);
  }
  return is_negative ? 0 - size : size;
}

}  // namespace

void Options::set(std::string_view name, std::string_view value) {
  if (name == "device") {
    device = value;
  } else if (name == "precision") {
    parse(precision, name, value, precisions);
  } else if (name == "storage") {
    parse(storage, name, value, storages);
  } else if (name == "packing") {
    parse(packing, name, value, packings);
  } else if (name == "tier") {
    parse(tier, name, value, tiers);
  } else if (name == "limits") {
    parse(limits, name, value, limit_sets);
  } else if (name == "method") {
    method = value;
  } else if (name == "shaders") {
    shaders = std::u8string(value.begin(), value.end());
  } else if (name == "cache") {
    // Python and the command line have these words for a default.
    if (value == "on" || value == "auto") value = "";
    cache = std::u8string(value.begin(), value.end());
  } else if (name == "tune") {
    parse(tune, name, value, switches);
  } else if (name == "tune_seconds") {
    tune_seconds = parse_seconds(name, value);
  } else if (name == "fuse") {
    parse(fuse, name, value, switches);
  } else if (name == "guards") {
    parse(guards, name, value, guard_modes);
  } else if (name == "seed") {
    seed = parse_seed(name, value);
  } else {
    fail<InputError>(
        "unknown option '{}': the options are device, precision, storage, packing, tier, limits, "
        "fuse, tune, tune_seconds, method, shaders, cache, guards and seed",
        name);
  }
}

std::string_view name_of(Precision precision) { return precisions.at(size_t(precision)); }
std::string_view name_of(Storage storage) { return storages.at(size_t(storage)); }
std::string_view name_of(Packing packing) { return packings.at(size_t(packing)); }
std::string_view name_of(Tier tier) { return tiers.at(size_t(tier)); }
std::string_view name_of(Limits limits) { return limit_sets.at(size_t(limits)); }
std::string_view name_of(Guards guards) { return guard_modes.at(size_t(guards)); }

}  // namespace pumice
