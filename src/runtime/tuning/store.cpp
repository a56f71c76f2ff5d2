#include "runtime/tuning/store.hpp"

#include <mutex>
#include <sstream>

#include "ir/fail.hpp"
#include "platform/system.hpp"
#include "runtime/internal.hpp"

namespace pumice::runtime {
namespace {

// A folder of its own, which is never trimmed: a tuning takes far longer to make than a shader.
std::optional<std::filesystem::path> tuning_folder(const Options& options) {
  const auto cache = platform::cache_folder(options.cache);
  return cache ? std::optional(*cache / "tuning") : std::nullopt;
}

}  // namespace

// A lower tier or lower limits leave a problem other candidates, so they are part of the key.
TuningStore::TuningStore(const gpu::Capabilities& device, const Options& options,
                         const Target& target)
    : files_(tuning_folder(options)),
      key_(fmt::format("tunings {} {} {} {} {} {} {} {} {}", internal::version(), device.identity,
                       device.device.name, target.features.bits, target.subgroup_size,
                       target.max_invocations, target.binding_bytes, target.software,
                       target.scrambles_estimates)) {}

// Each line is the count, the winner and the problem, with a space between them.
Tunings TuningStore::read() const {
  const std::vector<std::byte> bytes = files_.find(key_).value_or(std::vector<std::byte>());
  std::istringstream lines(std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  Tunings tunings;
  Tuning tuning;
  for (std::string problem;
       std::getline(lines >> tuning.tried >> tuning.winner >> std::ws, problem);) {
    tunings[problem] = tuning;
  }
  return tunings;
}

bool TuningStore::write(const Tunings& tunings) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  Tunings all = read();
  for (const auto& [problem, tuning] : tunings) all[problem] = tuning;
  std::string text;
  for (const auto& [problem, tuning] : all) {
    text += fmt::format("{} {} {}\n", tuning.tried, tuning.winner, problem);
  }
  return files_.store(key_, std::as_bytes(std::span(text)));
}

Target with_stored_choices(const gpu::Capabilities& device, const Options& options, Target target) {
  if (!options.shaders.empty()) return target;
  for (const auto& [problem, tuning] : TuningStore(device, options, target).read()) {
    target.choices[problem] = tuning.winner;
  }
  return target;
}

}  // namespace pumice::runtime
