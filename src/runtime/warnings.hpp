#pragma once

#include <string>

#include "pumice/options.hpp"

namespace pumice::runtime {

inline void warn(const Options& options, const std::string& message) {
  if (options.on_warning) options.on_warning(message);
}

}  // namespace pumice::runtime
