#pragma once

#include <string>

namespace pumice::runtime {

/// Tells the user, through the sink that `internal::set_warning_sink` sets.
void warn(const std::string& message);

}  // namespace pumice::runtime
