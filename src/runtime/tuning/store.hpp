#pragma once

#include <map>
#include <string>

#include "gpu/context.hpp"
#include "shader/cache.hpp"

namespace pumice::runtime {

/// What is known of one problem.
struct Tuning {
  std::string winner;
  /// So many of its candidates, from the first on, have been timed.
  size_t tried = 0;
};

/// By problem.
using Tunings = std::map<std::string, Tuning>;

/// The tunings of one device, driver, target and version of Pumice, in one file beside the cache of
/// shaders. A file that is damaged, or was written for others, reads as empty.
class TuningStore {
 public:
  TuningStore(const gpu::Capabilities& device, const Options& options, const Target& target);

  Tunings read() const;
  /// Adds these to what the file holds by now. False if it could not be written.
  bool write(const Tunings& tunings);

 private:
  shader::Cache files_;
  std::string key_;
};

/// `target` with the stored winners as its choices. Shipped shaders bring their own instead.
Target with_stored_choices(const gpu::Capabilities& device, const Options& options, Target target);

}  // namespace pumice::runtime
